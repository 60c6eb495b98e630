"""From a formula and training rows to a recipe."""
