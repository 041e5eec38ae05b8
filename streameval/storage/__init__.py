"""Private. Find files, here or in an object store."""
