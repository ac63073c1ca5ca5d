about: Should the head read MET's tokens flattened or averaged?
paper: MET # A.1.2
method: met
variants:
  flattened: {pooling: flatten}
  averaged: {pooling: mean}
