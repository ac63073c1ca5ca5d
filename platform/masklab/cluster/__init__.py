"""Everything that touches Ray or Optuna."""
