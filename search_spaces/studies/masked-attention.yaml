about: In which blocks should no cell read a gap?
paper: MaskTab # Table 3
method: masktab
variants:
  last: {masked_attention: last}
  none: {masked_attention: none}
  first: {masked_attention: first}
  all: {masked_attention: all}
