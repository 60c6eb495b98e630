"""The covariance for rows that depend on the others in their cluster."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.inference.variance.protocol import Covariance, Scores, Units, sandwich


class Clustered:
    """Liang and Zeger's sandwich times G / (G - 1), as R's sandwich::vcovCL has for a glm."""

    def estimate(self, bread: Array, scores: Scores, units: Units) -> Covariance:
        assert units.clusters is not None and units.n_clusters is not None
        count = units.n_clusters
        meat = sum(totals.T @ totals for totals in scores.totals_by(units.clusters, count))
        return sandwich(bread, np.asarray(meat) * count / (count - 1))
