extends: baseline-net
gpu: # its authors'
  space:
    lr: {low: 1.0e-4, high: 5.0e-3, log: true}
    weight_decay: {low: 1.0e-4, high: 0.1, log: true}
    n_blocks: {low: 1, high: 4}
    d_block: [64, 128, 256, 512, 1024]
    dropout: {low: 0.0, high: 0.5}
    n_bins: {low: 2, high: 128}
    d_embedding: [8, 16, 32]
cpu:
  space:
    n_members: 8
    variant: [tabm, tabm-mini]
    n_blocks: {low: 1, high: 3}
    d_block: [64, 128]
    dropout: [0.0, 0.1]
    n_bins: {low: 4, high: 128, log: true}
    d_embedding: [4, 8]
  start: {variant: tabm-mini, d_block: 64, dropout: 0.0, d_embedding: 8}
