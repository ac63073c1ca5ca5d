about: Does MET stay ahead with fewer labels?
paper: MET # Figure 3
variants:
  MET: {method: met}
  MET-R: {method: met-r}
  MLP: {method: mlp}
  LightGBM: {method: lightgbm}
grid:
  label_fraction: [0.2, 0.4, 0.6, 0.8, 1.0]
