trials: 50
space:
  max_features: {low: 0.05, high: 1.0, log: true}
  min_samples_leaf: {low: 1, high: 30, log: true}
  order_categories: [true, false]
cpu: {space: {rounds: 150}}
