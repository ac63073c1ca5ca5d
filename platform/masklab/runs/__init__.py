"""One fit of one method: its identity, its record and its saved model."""
