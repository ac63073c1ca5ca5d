"""Ways to fill gaps, for MaskTab's ablation. Each is fitted on training rows, and saved."""
