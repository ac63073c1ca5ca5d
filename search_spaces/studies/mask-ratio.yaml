about: What share of the columns should MET hide?
paper: MET # Figure 4
method: met
variants:
  MET: {mask_ratio: [0.3, 0.5, 0.7, 0.8, 0.9]}
reference: {mask_ratio: 0.5}
