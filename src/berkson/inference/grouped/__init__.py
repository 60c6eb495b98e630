"""Models for grouped rows: conditional, fixed-effect and mixed."""
