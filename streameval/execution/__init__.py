"""Private. Build Dask graphs, and run them."""
