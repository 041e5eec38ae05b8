"""Private. Compare two runs: which clusters and rows have changed."""
