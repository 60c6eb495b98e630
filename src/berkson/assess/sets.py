"""A conditional model's performance, which compares rows only within their set.

Every measure is a ratio or an estimating equation over the sets, whose rows share one mass.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from berkson.assess.cases import Cases, ratio
from berkson.assess.glossary import CONDITIONAL
from berkson.assess.ranking import TIE, concordant_pairs
from berkson.assess.views import SetViews, Views
from berkson.engine.arrays import Array, runs
from berkson.engine.dataset import make_dataset
from berkson.engine.families.conditional import one_case, several_cases
from berkson.errors import ConvergenceError, InputError

_BATCH = 200_000  # numbers


class Sets:
    """The sets that hold both a case and a control. One held out twice counts as two."""

    def __init__(self, views: Views, cases: Cases, folds: Array | None = None) -> None:
        assert isinstance(views, SetViews)
        keys = views.sets[cases.rows].astype(np.int64)
        keys += 0 if folds is None else folds * (keys.max() + 1)
        keys = np.unique(keys, return_inverse=True)[1]
        sizes, events = np.bincount(keys)[keys], np.bincount(keys, cases.labels)[keys]
        order = np.lexsort((-cases.labels, keys, events, sizes))
        self.order = order[((events > 0) & (events < sizes))[order]]  # like sets are adjacent
        is_first = np.diff(keys[self.order], prepend=-1) != 0
        self.starts, self._codes = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        self.firsts = self.order[self.starts]
        self.sizes, self.events = sizes[self.firsts], events[self.firsts]
        self._y = cases.labels[self.order]

    def measure(self, scores: Array, masses: Sequence[Array]) -> list[dict[str, Array]]:
        """Under each of `masses`, a value of each metric for each of the (fits, cases) scores."""
        found = np.full((len(masses), len(CONDITIONAL), len(scores)), np.nan)
        for fit, own in enumerate(scores[:, self.order] if len(self.order) else ()):
            parts = self._ratio_parts(own).values()
            for values, mass in zip(found, masses, strict=True):
                mass = np.broadcast_to(mass, scores.shape)[fit]
                ratios = [ratio(*(both @ mass[self.firsts])) for both in parts]
                values[:, fit] = *ratios, self._slope(own, mass[self.order])
        return [dict(zip(CONDITIONAL, values, strict=True)) for values in found]

    def influences(self, scores: Array, mass: Array, values: dict[str, float]) -> dict[str, Array]:
        """Each set's influence on the measures, which its first case carries."""
        if not len(self.order):
            return {}
        scores, own = scores[self.order], mass[self.firsts]
        by_set = {
            key: (above - values[key] * below) / (below @ own)
            for key, (above, below) in self._ratio_parts(scores).items()
        }
        if np.isfinite(slope := values["calibration_slope"]):
            _, gradients, information = self._likelihood(scores, slope)
            by_set["calibration_slope"] = ratio(-gradients, information @ own)
        return {key: np.bincount(self.firsts, each, len(mass)) for key, each in by_set.items()}

    def _ratio_parts(self, scores: Array) -> dict[str, Array]:
        """(2, sets): each set's share of a measure's numerator and of its denominator."""
        pairs = concordant_pairs(scores[None], self._y, np.ones(len(scores)), self._codes)
        is_top = scores >= np.maximum.reduceat(scores, self.starts)[self._codes] - TIE
        hits = np.bincount(self._codes, is_top * self._y) / np.bincount(self._codes, is_top)
        ones = np.ones(len(hits))
        return {
            "concordance": np.add.reduceat(np.vstack(pairs), self.starts, axis=1),
            "accuracy": np.array([hits, ones]),
            "log_loss": np.array([self._likelihood(scores, 1.0)[0], ones]),
        }

    def _likelihood(self, scores: Array, slope: float) -> Array:
        """(3, sets): the exact conditional loss of `slope` * scores, and its two derivatives."""
        found = np.empty((3, len(self.sizes)))
        kinds = np.flatnonzero(np.diff(2 * self.sizes + (self.events > 1), prepend=0, append=0))
        for first, stop in zip(kinds[:-1].tolist(), kinds[1:].tolist(), strict=True):
            size = int(self.sizes[first])
            terms = one_case if self.events[first] == 1 else several_cases
            for run in runs(stop - first, _BATCH // (size * min(size, 20))):
                sets = slice(first + run.start, first + run.stop)
                rows = self.starts[sets, None] + np.arange(size)
                x, y = scores[rows] - scores[rows[:, :1]], self._y[rows].astype(float)
                each = terms(x[..., None], slope * x, y, np.ones(len(x)), True)
                found[:, sets] = each.losses, each.gradients[:, 0], each.information[:, 0, 0]
        return found

    def _slope(self, scores: Array, mass: Array) -> float:
        """The coefficient of the score in a conditional logit."""
        from berkson.inference.grouped.conditional import fit_conditional

        data = make_dataset(scores[:, None], self._y.astype(float), weights=mass)
        with suppress(InputError, ConvergenceError):
            if np.isfinite(slope := fit_conditional(data, self._codes).estimates[0, 1]):
                return float(slope)
        return np.nan
