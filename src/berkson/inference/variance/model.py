"""The model's own covariance."""

from typing import TYPE_CHECKING

from berkson.engine.arrays import Array
from berkson.inference.variance.protocol import Covariance, Units

if TYPE_CHECKING:
    from berkson.inference.variance.scores import Scores


class ModelBased:
    """The inverse of the Fisher information."""

    def estimate(self, bread: Array, scores: "Scores", units: Units) -> Covariance:
        return Covariance(bread)
