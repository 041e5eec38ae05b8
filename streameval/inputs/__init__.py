"""Private. Open whatever a user passes as a data set."""
