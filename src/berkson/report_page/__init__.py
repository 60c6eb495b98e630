"""The report: one HTML file that describes a model and its validation."""
