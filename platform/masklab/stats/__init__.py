"""Scores, intervals and ranks, on plain arrays."""
