extends: baseline-phrases
space:
  mask_ratio: {low: 0.15, high: 0.55}
