about: What does each part of masktab-plus add?
method: masktab-plus
variants:
  whole: {}
  no masking: {mask_prob: 0}
  no reconstruction: {reconstruction_weight: 0}
  no bins: {n_bins: 1}
  no shrinkage: {shrinkage: 0}
  no shortcut: {shortcut: false}
  one member: {n_members: 1}
  no Muon: {muon_lr: 0}
  no averaging: {averaging: 0}
analysis: outage
outages: {top: [3]}
