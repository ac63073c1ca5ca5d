# CatBoost's 20 trials set every method's time, so its search leaves out its slowest settings.
extends: catboost
space:
  lr: {low: 0.04, high: 0.3, log: true}
  depth: {low: 3, high: 8}
  leaf_estimation_iterations: 1
  one_hot_max_size: [64, 255]
  max_ctr_complexity: 1
datasets:
  rain: &large
    space: {lr: {low: 0.1, high: 0.3, log: true}, patience: 50, one_hot_max_size: 64}
    start: {lr: 0.15}
  readmission: *large
  adult: *large
