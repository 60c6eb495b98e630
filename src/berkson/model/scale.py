"""What a coefficient means, as far as the link and the kind of outcome decide it."""

from dataclasses import dataclass

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.families import Family
from berkson.errors import InputError


@dataclass(frozen=True)
class Scale:
    family: Family

    @property
    def is_logit(self) -> bool:
        return self.family.link.name == "logit"

    @property
    def score(self) -> str:
        """What the linear predictor is called."""
        return "log odds" if self.is_logit else f"{self.family.link.name} score"

    @property
    def ratio(self) -> str | None:
        """What exp(sign * coefficient) is called, if it has a meaning."""
        return self.family.link.ratio

    @property
    def key(self) -> str:
        """The name of a column of ratios or, if there are none, of changes in the score."""
        return (self.ratio or "change").replace(" ", "_")

    @property
    def sign(self) -> float:
        """-1 if the ratio is that of the lower classes.

        P(y <= k) = F(threshold - x b) makes exp(-b) the link's ratio for them. Only under a
        symmetric F is exp(b) the same ratio for the higher ones.
        """
        if not (self.family.n_thresholds and self.ratio):
            return 1.0
        low, high = self.family.link.quantile(np.array([-1.0, 1.0]))
        return 1.0 if np.isclose(-low, high) else -1.0

    @property
    def sentence(self) -> str:
        """How to read an estimate. An odds ratio for an event needs no explanation."""
        link, ordered = self.family.link.name, bool(self.family.n_thresholds)
        if self.ratio is None:
            effect = "favours higher classes" if ordered else "makes the event likelier"
            return f"Estimates are changes in the {self.score}, and one above 0 {effect}."
        if self.sign < 0:
            return (
                f"An estimate above 0 favours higher classes. The {self.ratio}, exp(-estimate), is "
                "for stopping at a class and going no higher, so one above 1 favours lower classes."
            )
        if ordered:
            return "A ratio above 1 favours higher classes."
        if self.is_logit:
            return ""
        return (
            f"Each {self.ratio} is for that event: swapping the classes gives another {link} model."
        )

    @property
    def information(self) -> str:
        """The kind that standard errors come from. Under the logit, the two are one."""
        return "observed" if self.family.information_is_hessian else "expected"

    @property
    def firth(self) -> str:
        """Only under the canonical link does Jeffreys's penalty give Firth's estimate."""
        return "Firth's" if self.is_logit else "Jeffreys's"

    def ratios(self, logs: Array) -> Array:
        """From estimates and their lower and upper limits, along the first axis."""
        if self.ratio is None:
            return np.full(logs.shape, np.nan)
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(logs if self.sign > 0 else -logs[[0, 2, 1]]))

    def require_ratios(self) -> None:
        if self.ratio is None:
            raise InputError(
                f"A {self.family.link.name} model has no odds ratios. See coefficients() or "
                "marginal_effects(data), or fit with link='logit'."
            )
