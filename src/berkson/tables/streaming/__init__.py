"""Tables that are too large for memory, or that live on a Dask cluster, a piece at a time."""
