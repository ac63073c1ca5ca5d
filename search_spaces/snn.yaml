extends: baseline-net
gpu: # TabReD's
  space:
    n_blocks: {low: 1, high: 16}
    d_block: [128, 256, 512, 1024, 2048]
    dropout: {low: 0.0, high: 0.75}
cpu:
  space:
    lr: {low: 3.0e-4, high: 5.0e-3, log: true}
    n_blocks: {low: 2, high: 5}
    d_block: [64, 128]
    dropout: [0.0, 0.05]
    scaling: [quantile, standard]
  start: {lr: 2.0e-3, n_blocks: 3, d_block: 128, dropout: 0.0}
