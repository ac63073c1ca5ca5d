extends: baseline-net
gpu: # TabReD's
  trials: 25
  space:
    n_blocks: {low: 1, high: 4}
    d_token: [32, 64, 128, 256]
    hidden_factor: 2.0
    activation: ReLU
    attention_dropout: {low: 0.0, high: 0.5}
    dropout: {low: 0.0, high: 0.5}
  start: {d_token: 128}
cpu:
  space:
    n_blocks: [1, 2, 3]
    d_token: [16, 32]
    n_heads: [2, 4]
    attention_dropout: 0.0
    dropout: [0.0, 0.1]
    scaling: [quantile, standard]
  start: {n_blocks: 2, d_token: 16, n_heads: 2, dropout: 0.0}
datasets: {criteo: {trials: 8}}
