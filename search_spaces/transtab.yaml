extends: baseline-phrases
space:
  n_partitions: [2, 3, 4]
  overlap: {low: 0.0, high: 1.0}
  temperature: {low: 0.1, high: 10.0, log: true}
