"""Private. Show results as a table, a page or charts."""
