extends: baseline-net
gpu:
  trials: 25
  space:
    n_cells: [3, 6]
    n_prompts: [64, 128]
    d_token: [64, 128]
cpu:
  space:
    n_cells: [2, 3]
    n_prompts: [4, 8, 16]
    d_token: [16, 32]
    scaling: [quantile, standard]
  start: {lr: 5.0e-3, n_cells: 2, n_prompts: 8, d_token: 16}
datasets: {criteo: {trials: 8}}
