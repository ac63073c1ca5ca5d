about: How many rows should lose cells in training, and how many cells?
paper: MaskTab # Figure 3
method: masktab
variants:
  no masking: {objective: task}
  masking: {objective: joint, mask_prob: [0.25, 0.5, 0.75, 1.0], mask_ratio: [0.1, 0.3, 0.5, 0.7]}
