extends: baseline-probe
space:
  n_blocks: {low: 1, high: 4}
  least_own: {low: 0.5, high: 0.9}
  mask_ratio: [0.1, 0.3, 0.5]
  temperature: [0.1, 0.5, 1.0]
start: {n_blocks: 1}
