"""One module per source. Each yields a typed table."""
