about: How deep should MET's head be?
paper: MET # Table 3
method: met
variants:
  MET: {head_depth: [0, 1, 2, 3, 4, 5]}
reference: {head_depth: 2}
