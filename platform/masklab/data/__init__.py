"""From a file to batches: reading, splitting, sharding and preprocessing."""
