"""Berkson against its peers at equal accuracy. Run `python -m benchmarks --help`."""
