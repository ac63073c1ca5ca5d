"""The one training loop, unaware of Ray."""
