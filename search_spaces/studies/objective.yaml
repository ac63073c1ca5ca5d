about: Is it best to learn the task and the hidden cells together?
paper: MaskTab # Table 3
method: masktab
variants:
  joint: {objective: joint}
  task only: {objective: task}
  two-stage: {objective: pretrain_then_task}
