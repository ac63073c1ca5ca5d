about: Is one mask token, given to the decoder alone, enough?
paper: MET # section 5.4
method: met
variants:
  shared: {mask_token: shared}
  per column: {mask_token: per_column}
  through the encoder: {mask_token: through_encoder}
