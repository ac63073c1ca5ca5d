extends: baseline-probe
space:
  n_subsets: {low: 2, high: 5}
  overlap: {low: 0.0, high: 0.75}
  noise: [swap, gaussian, zero]
  mask_ratio: {low: 0.0, high: 0.3}
  contrast_weight: [0.0, 1.0]
  aggregation: [mean, concat]
start: {aggregation: concat, contrast_weight: 0.0}
