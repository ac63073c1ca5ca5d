# What TransTab's and CM2's spaces extend.
extends: baseline-net
gpu:
  trials: 25
  space:
    n_blocks: {low: 1, high: 4}
    d_token: [64, 128, 256]
    dropout: {low: 0.0, high: 0.3}
    pretrain_epochs: [5, 20, 50]
cpu:
  space:
    n_blocks: [1, 2]
    d_token: [16, 32]
    n_heads: [2, 4]
    scaling: [quantile, standard]
    pretrain_epochs: {low: 1, high: 20, log: true}
  start: {n_blocks: 2, d_token: 16, n_heads: 2, pretrain_epochs: 2}
datasets: {criteo: {trials: 8}}
