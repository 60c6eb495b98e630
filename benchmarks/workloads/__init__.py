"""The rows of the benchmark. Every module here has a list `WORKLOADS`."""
