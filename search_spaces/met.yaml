# A list is a choice, a mapping a range, and a plain value is fixed. `start` is the first trial.
space:
  mask_ratio: {low: 0.3, high: 0.9}
  # With the paper's step sizes a perturbation hardly grows past 1.5, so its radii (2 to 14) all
  # give the same model. Tied to the step, the radius is what sets the adversary's strength.
  adv_lr: tied
  epsilon: {low: 0.05, high: 4.0, log: true}
  adv_steps: [1, 2, 4]
  head_lr: {low: 2.0e-4, high: 5.0e-3, log: true}
  head_dropout: [0.0, 0.1, 0.3]
  scaling: [standard, quantile]
start: {epsilon: 0.5}

# The sizes of the paper's grid. The first trial has the dataset's preset, where there is one.
gpu:
  trials: 30
  space:
    lr: {low: 1.0e-5, high: 1.0e-3, log: true}
    d_token: [64, 100, 128]
    d_hidden: [64, 100, 128]
    n_heads: [1, 2, 3]
    n_encoder_blocks: [1, 3, 6]
    n_decoder_blocks: [1, 3, 6]
    batch_size: [128, 256, 512]

cpu:
  trials: 20
  space:
    lr: {low: 5.0e-4, high: 5.0e-3, log: true}
    d_token: [16, 32, 64]
    d_hidden: 64
    n_heads: 1
    n_encoder_blocks: [1, 2]
    n_decoder_blocks: 1
    dropout: 0.0
    decay: cosine
    batch_size: 128
    pretrain_epochs: {low: 2, high: 30, log: true}
    max_steps: {low: 600, high: 6000, log: true}
    epochs: 60
  start:
    {lr: 2.0e-3, d_token: 32, n_encoder_blocks: 1, mask_ratio: 0.5, adv_steps: 1, pretrain_epochs: 2,
     max_steps: 1000}

datasets:
  # Its label depends on the links between columns, which take longer to learn.
  toy:
    start: {lr: 1.0e-3, d_token: 64, pretrain_epochs: 15, max_steps: 2200}
  # Its counts have heavy tails, and each validation scores 2.3 million rows.
  criteo:
    trials: 8
    space: {scaling: quantile, batch_size: 1024, check_every: 20000}
