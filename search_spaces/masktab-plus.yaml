# The first trial has the default settings.
space:
  mask_prob: {low: 0.15, high: 1.0, log: true}
  reconstruction_weight: {low: 0.2, high: 3.0, log: true}
  shrinkage: {low: 2.0, high: 50.0, log: true}
  n_bins: {low: 16, high: 256, log: true}
  lr: {low: 4.0e-3, high: 0.015, log: true}
  muon_lr: {low: 8.0e-3, high: 0.03, log: true}
  weight_decay: {low: 3.0e-3, high: 0.1, log: true}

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
