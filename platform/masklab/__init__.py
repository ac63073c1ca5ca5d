"""Experiments on tabular data: masked models against boosted trees, on Ray."""

__version__ = "0.1.0"
