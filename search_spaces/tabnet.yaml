extends: baseline-net
space:
  relaxation: {low: 1.0, high: 2.0}
  sparsity: {low: 1.0e-6, high: 1.0e-2, log: true}
gpu: # around the paper's grid
  space:
    lr: {low: 1.0e-3, high: 3.0e-2, log: true}
    d_block: [8, 16, 32, 64, 128]
    n_steps: {low: 3, high: 8}
    d_category: [1, 2, 4]
cpu:
  space:
    lr: {low: 5.0e-3, high: 5.0e-2, log: true}
    d_block: [8, 16, 32]
    n_steps: {low: 1, high: 3}
    n_shared: 1
    n_independent: 1
    batch_size: 256
    ghost_batch_size: 256
    scaling: [quantile, standard]
  start: {lr: 2.0e-2, n_steps: 2, sparsity: 1.0e-4}
datasets: {criteo: {space: {batch_size: 4096}}}
