extends: baseline-net
gpu: # TabReD's
  space:
    d_category: [2, 4, 8, 16, 32]
    n_cross_layers: {low: 1, high: 4}
    n_blocks: {low: 1, high: 4}
    d_block: [128, 256, 512, 1024, 2048]
    dropout: {low: 0.0, high: 0.5}
cpu:
  space:
    d_category: [2, 4, 8]
    n_cross_layers: {low: 1, high: 3}
    n_blocks: {low: 1, high: 3}
    d_block: [64, 128, 256]
    dropout: [0.0, 0.1, 0.3]
    scaling: [quantile, standard]
  start: {d_category: 4, d_block: 128}
