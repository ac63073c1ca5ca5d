extends: baseline-net
gpu: # TabReD's
  space:
    n_blocks: {low: 1, high: 4}
    d_block: [128, 256, 512, 1024, 2048]
    dropout: {low: 0.0, high: 0.75}
cpu:
  space:
    n_blocks: {low: 1, high: 3}
    d_block: [64, 128, 256]
    dropout: [0.0, 0.1, 0.3]
    scaling: [quantile, standard]
  start: {n_blocks: 2, d_block: 128}
