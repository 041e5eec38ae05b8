"""Private. Contingency tables and moments, which grow by batches and merge."""
