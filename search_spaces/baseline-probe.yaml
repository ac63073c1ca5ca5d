# What the spaces of VIME, DACL+ and SubTab extend. The head's are MET's.
extends: baseline-net
space:
  head_lr: {low: 2.0e-4, high: 5.0e-3, log: true}
  head_dropout: [0.0, 0.1, 0.3]
  scaling: [quantile, standard]
gpu:
  trials: 30
  space:
    lr: {low: 1.0e-4, high: 3.0e-3, log: true}
    d_block: [128, 256, 512, 1024]
    pretrain_epochs: 50
cpu:
  space:
    lr: {low: 5.0e-4, high: 5.0e-3, log: true}
    d_block: [64, 128, 256]
    pretrain_epochs: {low: 2, high: 30, log: true}
  start: {lr: 2.0e-3, d_block: 128, pretrain_epochs: 10}
datasets: {criteo: {trials: 8}}
