"""What can be said about an unpenalised fit. Arrays in, arrays out; no names or tables."""
