# Early stopping picks the number of rounds.
trials: 100
space:
  lr: {low: 0.02, high: 0.3, log: true}
  depth: {low: 3, high: 9}
  l2_leaf_reg: {low: 0.1, high: 10.0, log: true}
  random_strength: {low: 0.1, high: 10.0, log: true}
  bagging_temperature: {low: 0.0, high: 1.0}
  leaf_estimation_iterations: {low: 1, high: 10, log: true}
  one_hot_max_size: [8, 64, 255]
  max_ctr_complexity: [1, 2]
# Target statistics on every column make the library's defaults ten times slower on Adult and Ames,
# for the same validation score. The search would get few trials.
start: {lr: 0.08, one_hot_max_size: 64, max_ctr_complexity: 1}

# On a GPU, CatBoost samples no columns and has at most 255 borders.
cpu:
  space:
    rsm: {low: 0.3, high: 1.0}
    border_count: [254, 1024]
