"""Private, but for ``evaluate``. Plans the passes, and builds and runs their Dask graphs."""
