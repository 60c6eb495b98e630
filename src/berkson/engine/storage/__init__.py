"""Places for blocks to live other than memory: a temporary file, or Dask workers."""
