"""How well a model predicts: the measures, and the resampling that makes them honest."""
