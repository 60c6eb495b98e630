"""Likelihood-ratio tests and profile intervals of a grouped model, by fitting it again."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.inference.tails import critical_value
from berkson.model.fitted import Fitted
from berkson.model.grouped.kinds import kind_of
from berkson.model.grouped.protocol import Held, Optimum
from berkson.model.training import rows_again
from berkson.progress import track

_FURTHEST = 1000.0  # standard errors, or spreads of a separating column


class Refits:
    def __init__(self, model: Fitted, data: Any, purpose: str, points: int | None = None) -> None:
        assert model.groups is not None
        self.model, self.sample = model, rows_again(model, data, purpose)
        self.settings = replace(model.settings, quadrature=points or model.groups.points or "auto")
        self.top = kind_of(model).maximise(self.sample, self.settings)

    def holding(self, held: Held) -> Optimum:
        return kind_of(self.model).maximise(self.sample, self.settings, self.top, held)

    def ratios(self, masks: list[Array]) -> list[tuple[float, int]]:
        """The statistic and degrees of freedom for dropping each mask of columns."""
        fits = (
            self.holding(dict.fromkeys(np.flatnonzero(mask).tolist(), 0.0))
            for mask in track(masks, "Testing terms")
        )
        top = self.top
        return [
            (max(2 * (top.loglik - fit.loglik), 0.0), top.n_parameters - fit.n_parameters)
            for fit in fits
        ]

    def profile_table(self, level: float) -> Array:
        """As that of inference/hypotheses.py."""
        model = self.model
        names = ("Intercept", *model.design.column_names)
        aliased = {j: 0.0 for j, name in enumerate(names) if j and name in model.aliased}
        table = np.full((3, *model.estimates.shape), np.nan)
        wanted = [j for j in range(len(names)) if model.reported[0, j] and j not in aliased]
        for column in track(wanted, "Profiling"):
            table[:2, 0, column] = [self._limit(column, side, level, aliased) for side in (-1, 1)]
        return table

    def _limit(self, column: int, side: int, level: float, aliased: Held) -> float:
        """Brent's method on the root of the deviance, which is nearly linear."""
        from scipy.optimize import brentq

        origin, unit = self.model.estimates[0, column], self.model.errors[0, column]
        if np.isnan(origin) or origin == side * math.inf:
            return side * math.inf
        critical, is_finite = critical_value(level), np.isfinite(origin)
        if not is_finite:
            spreads = np.r_[1.0, self.sample.dataset(self.model.family).moments()[1]]
            origin, unit = 0.0, 1 / spreads[column]

        @cache
        def excess(steps: float) -> float:
            if is_finite and not steps:
                return -critical
            fit = self.holding({**aliased, column: origin + side * steps * unit})
            return math.sqrt(max(2 * (self.top.loglik - fit.loglik), 0.0)) - critical

        outward = 1.0 if excess(0.0) < 0 else -1.0
        near, far = 0.0, 1.1 * critical * outward
        while excess(far) * outward < 0:
            near, far = far, 2 * far
            if abs(far) > _FURTHEST:
                return side * outward * math.inf
        return float(origin + side * unit * brentq(excess, near, far, xtol=1e-6))
