extends: baseline-net
space:
  l2: {low: 1.0e-7, high: 0.1, log: true}
  scaling: [quantile, standard]
gpu: &rates
  trials: 20
  space: {lr: {low: 1.0e-3, high: 5.0e-2, log: true}, weight_decay: 0.0}
  start: {lr: 1.0e-2}
cpu: *rates
datasets: {criteo: {trials: 8}}
