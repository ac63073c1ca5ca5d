extends: baseline-probe
space:
  mask_ratio: {low: 0.05, high: 0.7}
  reconstruction_weight: {low: 0.1, high: 10.0, log: true}
  consistency_weight: [0.0, 0.1, 1.0]
start: {consistency_weight: 0.0}
