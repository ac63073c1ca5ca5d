# The grid of the paper's appendix A.6. Use it with: --space paper
# It has 182,250 points, so Optuna samples it. Its radii never bind: see projection_rate.
trials: 100
space:
  d_token: [64, 100, 128]
  d_hidden: [64, 100, 128]
  n_heads: [1, 2, 3]
  n_encoder_blocks: [1, 3, 6]
  n_decoder_blocks: [1, 3, 6]
  lr: [1.0e-5, 1.0e-4, 1.0e-3, 1.0e-2, 1.0e-1]
  mask_ratio: [0.3, 0.5, 0.7, 0.8, 0.9]
  adv_steps: [1, 2, 4]
  epsilon: [2, 6, 10, 12, 14]
  adv_lr: [0.1, 0.01]
