# The masking grid of the paper's Figure 3, on its model. Use it with: --space paper
trials: 16
space:
  mask_prob: [0.25, 0.5, 0.75, 1.0]
  mask_ratio: [0.1, 0.3, 0.5, 0.7]
