"""A trained model out in the world: exported, loaded, and put to work on raw rows."""
