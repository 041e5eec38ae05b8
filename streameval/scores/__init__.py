"""Private. The formulas, on plain arrays, and the table of every score."""
