"""Ablations and analyses: declared in YAML, run over seeds, and reported with intervals."""
