"""Search spaces, sweeps, test scoring and ranking."""
