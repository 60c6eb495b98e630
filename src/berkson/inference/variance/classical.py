"""The model's own covariance, and the sandwiches for independent rows and for clusters."""

from dataclasses import dataclass

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.variance.protocol import Covariance, ScoreSums, Units, sandwich


class ModelBased:
    """The inverse of the Fisher information."""

    def estimate(self, bread: Array, scores: ScoreSums, units: Units) -> Covariance:
        return Covariance(bread)


@dataclass(frozen=True)
class Robust:
    """MacKinnon and White's heteroskedasticity-consistent sandwiches, HC0 to HC3."""

    leverage_power: float = 0.0  # each score is divided by 1 - h to this power: 0, 0.5 or 1
    corrects_size: bool = False  # by n / (n - k)

    def estimate(self, bread: Array, scores: ScoreSums, units: Units) -> Covariance:
        meat = scores.outer_sum(units.counts, self.leverage_power)
        if np.isnan(meat).any():
            raise InputError(
                "cov='HC2' and cov='HC3' are undefined here: a row has leverage 1, as when it "
                "alone has some level of a factor. Merge rare levels, or pass cov='HC1'."
            )
        if self.corrects_size:
            if units.nobs <= len(bread):
                raise InputError("cov='HC1' needs more rows than parameters. Pass cov='model'.")
            meat *= units.nobs / (units.nobs - len(bread))
        return sandwich(bread, meat)


class Clustered:
    """Liang and Zeger's sandwich times G / (G - 1), as R's sandwich::vcovCL has for a glm."""

    def estimate(self, bread: Array, scores: ScoreSums, units: Units) -> Covariance:
        assert units.clusters is not None and units.n_clusters is not None
        count = units.n_clusters
        meat = sum(totals.T @ totals for totals in scores.totals_by(units.clusters, count))
        return sandwich(bread, np.asarray(meat) * count / (count - 1))
