about: Does a learned vector for a gap beat filling it?
paper: MaskTab # Table 3
method: masktab
variants:
  mask embedding: {imputation: mask}
  zero: {imputation: zero}
  mean: {imputation: mean}
  mode: {imputation: mode}
  HyperImpute: {imputation: hyperimpute}
  ReMasker: {imputation: remasker}
