"""What a model remembers of its table, and how that turns new rows into numbers."""
