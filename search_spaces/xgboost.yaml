# Early stopping picks the number of rounds. The first trial has the default settings.
trials: 100
space:
  lr: {low: 0.01, high: 0.3, log: true}
  max_depth: {low: 3, high: 12}
  min_child_weight: {low: 0.01, high: 50.0, log: true}
  subsample: {low: 0.5, high: 1.0}
  colsample_bytree: {low: 0.2, high: 1.0}
  reg_lambda: {low: 0.01, high: 30.0, log: true}
  reg_alpha: [0.0, 0.1, 1.0]
  gamma: [0.0, 0.1, 1.0]
  max_bin: [256, 1024]
  max_cat_to_onehot: [4, 64]
