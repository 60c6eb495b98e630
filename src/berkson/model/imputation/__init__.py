"""Multiple imputation: completing a sample several times, and pooling the fits to each."""
