"""Taylor linearisation for a stratified sample of primary units (Binder, 1983), as R's svyglm."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.storage.sums import ByKey
from berkson.inference.variance.protocol import Covariance, ScoreSums, Units, sandwich


@dataclass(frozen=True, eq=False)
class Stratified:
    """A unit with no row in the fit counts in its stratum's size, with a score of 0."""

    strata: Array  # of each unit that has rows in the fit
    sizes: Array  # the units sampled in each stratum
    fractions: Array  # the share of each stratum's units that those are
    centres_lonely: bool = False  # on 0, the mean of all the scores; else they add nothing

    @cached_property
    def present(self) -> Array:
        return np.unique(self.strata)

    @property
    def lonely(self) -> Array:
        """The strata whose variance one unit cannot measure."""
        is_lonely = (self.sizes == 1) & (self.fractions < 1)
        return np.asarray(self.present[is_lonely[self.present]])

    def estimate(self, bread: Array, scores: ScoreSums, units: Units) -> Covariance:
        totals = np.vstack(list(scores.totals_by(units.clusters, len(self.strata))))
        sizes, member = self.sizes[self.present], self.present.searchsorted(self.strata)
        means = ByKey(member, totals).result()[1] / sizes[:, None]
        if self.centres_lonely:
            means[sizes == 1] = 0.0
        factors = (1 - self.fractions[self.present]) * sizes / np.maximum(sizes - 1, 1)
        deviations, n_empty = totals - means[member], sizes - np.bincount(member)
        meat = (deviations.T * factors[member]) @ deviations + (means.T * factors * n_empty) @ means
        return sandwich(bread, meat)
