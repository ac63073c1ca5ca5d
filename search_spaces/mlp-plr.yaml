extends: mlp
gpu: # TabReD's
  space:
    n_frequencies: [2, 4, 8, 16, 32, 64, 128]
    d_embedding: [2, 4, 8, 16, 32]
    frequency_scale: {low: 0.01, high: 100.0, log: true}
  start: {n_frequencies: 32, d_embedding: 16}
cpu:
  space:
    n_frequencies: [8, 16, 32]
    d_embedding: [4, 8, 16]
    frequency_scale: {low: 0.02, high: 20.0, log: true}
  start: {n_frequencies: 16, d_embedding: 8, frequency_scale: 1.0}
