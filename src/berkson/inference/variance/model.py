"""The model's own covariance."""

from berkson.engine.arrays import Array
from berkson.inference.variance.protocol import Covariance, Scores, Units


class ModelBased:
    """The inverse of the Fisher information."""

    def estimate(self, bread: Array, scores: Scores, units: Units) -> Covariance:
        return Covariance(bread)
