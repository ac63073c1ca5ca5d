about: Does MaskTab gain most on the rows with most gaps?
paper: MaskTab # Table 4
method: masktab
analysis: missingness
variants:
  MaskTab: {}
  # Without any of the paper's three parts.
  MaskTab*: {objective: task, imputation: mean, masked_attention: none}
  XGBoost: {method: xgboost}
