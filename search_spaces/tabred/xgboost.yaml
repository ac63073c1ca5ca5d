# TabReD's space. It boosts all 4,000 rounds, and keeps the best.
space:
  patience: 3999
  lr: {low: 0.001, high: 1.0, log: true}
  max_depth: {low: 3, high: 14}
  min_child_weight: {low: 1.0e-4, high: 100.0, log: true}
  subsample: {low: 0.5, high: 1.0}
  colsample_bytree: {low: 0.5, high: 1.0}
  gamma: [0.0, 0.001, 0.01, 0.1, 1.0, 10.0, 100.0]
  reg_lambda: [0.0, 0.1, 0.3, 1.0, 3.0, 10.0]
