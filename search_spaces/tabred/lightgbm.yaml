# TabReD's space. It boosts all 4,000 rounds, and keeps the best.
space:
  patience: 3999
  lr: {low: 0.001, high: 1.0, log: true}
  num_leaves: {low: 4, high: 768}
  min_sum_hessian_in_leaf: {low: 1.0e-4, high: 100.0, log: true}
  bagging_fraction: {low: 0.5, high: 1.0}
  feature_fraction: {low: 0.5, high: 1.0}
  lambda_l2: [0.0, 0.1, 0.3, 1.0, 3.0, 10.0]
