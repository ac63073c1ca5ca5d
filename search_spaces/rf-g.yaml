extends: baseline-net
space:
  features: [linear, cosine]
  bandwidth: {low: 0.3, high: 5.0, log: true}
  head_dropout: [0.0, 0.1, 0.3]
  scaling: [standard, quantile]
# As MET's head on each hardware. On a GPU the width is that of MET's preset.
gpu: {trials: 30, space: {lr: {low: 1.0e-4, high: 5.0e-3, log: true}}}
cpu:
  space: {lr: {low: 2.0e-4, high: 5.0e-3, log: true}, d_token: [16, 32, 64]}
  start: {lr: 1.0e-3, d_token: 32}
datasets: {criteo: {trials: 8}}
