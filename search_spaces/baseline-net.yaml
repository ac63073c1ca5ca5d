# What the baseline nets' spaces extend. On a GPU it is TabReD's optimiser, batch and trial count.
gpu:
  trials: 100
  space:
    lr: {low: 1.0e-5, high: 1.0e-3, log: true}
    weight_decay: {low: 1.0e-6, high: 1.0e-3, log: true}

# A CPU gets smaller nets at higher rates, so that they are trained out in seconds.
cpu:
  trials: 20
  space:
    lr: {low: 7.0e-4, high: 1.0e-2, log: true}
    weight_decay: {low: 1.0e-4, high: 0.3, log: true}
  start: {lr: 3.0e-3, weight_decay: 0.01}

datasets:
  homecredit: &tabred {space: {batch_size: 1024}}
  homesite: *tabred
  ecom: *tabred
  cooking: *tabred
  delivery: *tabred
  maps: *tabred
  weather: *tabred
  sberbank: {space: {batch_size: 256}}
  # Each validation scores 2.3 million rows.
  criteo: {trials: 8, space: {batch_size: 4096, check_every: 5000}}
