# The papers' nets on a CPU, for studies and estimators. Patience alone stops them.
masktab:
  d_token: 16
  n_blocks: 2
  n_heads: 2
  dropout: 0.0
  lr: 8.0e-3
  epochs: 300
  patience: 10
  pretrain_epochs: 10
  remasker_epochs: 30
  remasker_blocks: 2

met: &met
  d_token: 32
  d_hidden: 64
  n_heads: 1
  n_encoder_blocks: 1
  n_decoder_blocks: 1
  dropout: 0.0
  lr: 2.0e-3
  batch_size: 256
  mask_ratio: 0.5
  pretrain_epochs: 20
  adv_lr: tied
  epsilon: 0.5
  adv_steps: 1
  head_width: 128
  head_lr: 3.0e-3
  epochs: 300
  patience: 8
met-s: *met
met-r: {<<: *met, pretrain_epochs: 0}
