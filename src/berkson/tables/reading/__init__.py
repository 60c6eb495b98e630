"""Reading any supported file or frame into typed columns."""
