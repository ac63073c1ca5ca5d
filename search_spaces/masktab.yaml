# A list is a choice, a mapping a range, and a plain value is fixed. `start` is the first trial.
space:
  mask_prob: {low: 0.05, high: 1.0}
  mask_ratio: {low: 0.1, high: 0.7}
  reconstruction: [sum, mean]
start: {mask_prob: 0.15, mask_ratio: 0.3, reconstruction: sum}

# Around the paper's model.
gpu:
  trials: 30
  space:
    lr: {low: 3.0e-5, high: 1.0e-3, log: true}
    d_token: [64, 128, 192]
    n_blocks: [2, 3, 4, 6]
    dropout: {low: 0.0, high: 0.3}
    batch_size: [128, 256, 512]

# The paper's model needs minutes for one epoch of Adult on a CPU core. These need seconds.
cpu:
  trials: 20
  space:
    lr: {low: 1.0e-3, high: 1.5e-2, log: true}
    d_token: [16, 32, 48]
    n_blocks: [1, 2, 3]
    n_heads: 2
    dropout: [0.0, 0.15]
    scaling: [quantile, standard]
    decay: cosine
    batch_size: [64, 128, 256]
    max_steps: {low: 600, high: 6000, log: true}
    epochs: 60
  start: {lr: 8.0e-3, d_token: 16, n_blocks: 2, dropout: 0.0, batch_size: 128, max_steps: 1000}

datasets:
  # Its counts have heavy tails, and each validation scores 2.3 million rows.
  criteo:
    trials: 8
    space: {scaling: quantile, batch_size: 1024, check_every: 20000}
