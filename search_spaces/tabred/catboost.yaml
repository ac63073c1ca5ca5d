# TabReD's space. It boosts all 4,000 rounds, and keeps the best.
space:
  patience: 3999
  lr: {low: 0.001, high: 1.0, log: true}
  depth: {low: 3, high: 14}
  l2_leaf_reg: {low: 0.1, high: 10.0}
  bagging_temperature: {low: 0.0, high: 1.0}
  leaf_estimation_iterations: {low: 1, high: 10}
