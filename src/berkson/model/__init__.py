"""Models fitted from tables."""
