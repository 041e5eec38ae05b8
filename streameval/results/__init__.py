"""Private. Turn statistics into scores with their notes."""
