extends: baseline-net
gpu: # TabReD's
  space:
    n_blocks: {low: 1, high: 4}
    d_block: [128, 256, 512, 1024, 2048]
    dropout: {low: 0.0, high: 0.5}
    residual_dropout: {low: 0.0, high: 0.5}
cpu:
  space:
    n_blocks: {low: 1, high: 3}
    d_block: [32, 64, 128]
    dropout: [0.0, 0.15, 0.4]
    scaling: [quantile, standard]
  start: {d_block: 64}
