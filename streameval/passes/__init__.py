"""Private. Plan the statistics to gather, and gather them."""
