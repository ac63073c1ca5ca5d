extends: baseline-net
gpu: # TabReD's
  trials: 25
  space:
    d_block: [128, 256, 512, 1024]
    context_dropout: {low: 0.0, high: 0.6}
    dropout: {low: 0.0, high: 0.6}
cpu:
  space:
    d_block: [32, 64]
    context_size: [8, 16, 32]
    max_candidates: 4096
    context_dropout: {low: 0.0, high: 0.5}
    dropout: [0.0, 0.2]
    embedding: [none, periodic]
    n_frequencies: 8
    d_embedding: 4
    frequency_scale: {low: 0.02, high: 5.0, log: true}
  start: {d_block: 32, context_size: 16, context_dropout: 0.2, dropout: 0.0, frequency_scale: 0.5}
datasets: {criteo: {trials: 8}}
