"""Private. The public classes and functions, and their options."""
