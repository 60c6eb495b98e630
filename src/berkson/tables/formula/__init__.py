"""A formula's text, read as an outcome and terms. It is never run as Python."""
