# Early stopping picks the number of rounds. The first trial has the default settings.
trials: 100
space:
  lr: {low: 0.01, high: 0.3, log: true}
  num_leaves: {low: 4, high: 256, log: true}
  min_data_in_leaf: {low: 2, high: 200, log: true}
  bagging_fraction: {low: 0.5, high: 1.0}
  feature_fraction: {low: 0.2, high: 1.0}
  lambda_l2: [0.0, 0.1, 1.0, 10.0]
  lambda_l1: [0.0, 0.1, 1.0]
  max_bin: [255, 1023]
  cat_smooth: {low: 1.0, high: 100.0, log: true}
  min_data_per_group: {low: 5, high: 200, log: true}
  max_cat_to_onehot: [4, 64]
