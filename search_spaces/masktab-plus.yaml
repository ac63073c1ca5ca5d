# The first trial has the default settings.
space:
  mask_ratio: {low: 0.02, high: 0.3}
  reconstruction_weight: {low: 0.05, high: 3.0, log: true}
  n_bins: {low: 8, high: 256, log: true}
  lr: {low: 1.0e-3, high: 6.0e-3, log: true}
  muon_lr: {low: 5.0e-3, high: 0.04, log: true}
  weight_decay: {low: 1.0e-3, high: 0.3, log: true}

gpu:
  trials: 50
  space:
    n_members: [4, 8, 16, 32]
    n_blocks: {low: 1, high: 4}
    d_block: [128, 256, 512]
    d_cell: [8, 16]

cpu:
  trials: 20
  space:
    n_blocks: {low: 1, high: 3}

datasets:
  # Each validation scores 2.3 million rows.
  criteo: {trials: 8, space: {batch_size: 4096}}
