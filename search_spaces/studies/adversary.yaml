about: What do pretraining and its adversary add?
paper: MET # Table 1
variants:
  MET-S: {method: met-s}
  MET-R: {method: met-r}
  # With the paper's step sizes, no radius of its own would ever bind.
  MET: {method: met, adv_lr: tied, epsilon: [0.5, 2.0, 6.0], adv_steps: [1, 2, 4]}
