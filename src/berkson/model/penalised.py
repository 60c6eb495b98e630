"""Ridge, lasso and elastic-net models from tables: what is asked for, and what was chosen."""

import math
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Literal

from berkson.engine.curve import Rule, Tuning
from berkson.errors import InputError

FOLDS = 10


@dataclass(frozen=True)
class Penalty:
    """A penalty for `berkson.fit`, on glmnet's scale. The fit minimises

        mean loss + strength * sum_j f_j * (l1_ratio * |s_j b_j| + (1 - l1_ratio) / 2 * (s_j b_j)^2)

    Args:
        l1_ratio: 1 for the lasso, 0 for ridge, in between for the elastic net.
        strength: None chooses it by cross-validation. 0 leaves only the bounds.
        standardize: True if s_j is column j's standard deviation, False if it is 1. "auto"
            standardises all but indicators and other columns that are mostly zero.
        factors: f_j by column or term name; 1 if absent, 0 for no penalty. Rescaled to average 1.
        lower: least coefficient, in the column's own units, by column or term name.
        upper: greatest coefficient, likewise.
        folds: the number of folds. None deals 10, and on large data fits as few as are needed.
        rule: "min" for the least held-out log loss; "1se" for the strongest penalty within one
            standard error of it.
        seed: fixes the folds.
        grid: the strengths to try; by default they follow from the data.
    """

    l1_ratio: float = 1.0
    strength: float | None = None
    standardize: bool | Literal["auto"] = "auto"
    factors: dict[str, float] = field(default_factory=dict)
    lower: dict[str, float] = field(default_factory=dict)
    upper: dict[str, float] = field(default_factory=dict)
    folds: int | None = None
    rule: Rule = "min"
    seed: int = 0
    grid: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        """Checks each field and makes it a plain Python value, fit for the model file."""
        _require(self.rule in ("min", "1se"), "rule", self.rule, "'min' or '1se'")
        scaling = self.standardize
        _require(scaling in (True, False, "auto"), "standardize", scaling, "True, False or 'auto'")
        is_ratio = _is_finite(self.l1_ratio) and 0 <= self.l1_ratio <= 1
        _require(is_ratio, "l1_ratio", self.l1_ratio, "a number from 0 to 1")
        is_list = hasattr(self.grid, "__len__")
        _require(is_list, "grid", self.grid, "a list of strengths")
        _require(
            self.strength is None or not len(self.grid),
            "grid",
            self.grid,
            "left out if strength is given",
        )
        plain = {
            "l1_ratio": float(self.l1_ratio),
            "strength": None if self.strength is None else _strength(self.strength),
            "standardize": scaling if scaling == "auto" else bool(scaling),
            "factors": _by_name("factors", self.factors, neutral=1.0, least=0.0),
            "lower": _by_name("lower", self.lower, neutral=-math.inf),
            "upper": _by_name("upper", self.upper, neutral=math.inf),
            "folds": None if self.folds is None else _whole("folds", self.folds, 2),
            "seed": _whole("seed", self.seed, 0),
            "grid": tuple(sorted({_positive("grid", value) for value in self.grid}, reverse=True)),
        }
        vars(self).update(plain)

    @property
    def name(self) -> str:
        if self.strength == 0:
            return "bounded"
        return {0.0: "ridge", 1.0: "lasso"}.get(self.l1_ratio, "elastic net")


@dataclass(frozen=True)
class PenaltyRecord:
    """A fitted model's penalty. `asked` repeats the whole procedure, tuning included."""

    asked: Penalty
    strength: float
    tuning: Tuning | None = None

    @property
    def name(self) -> str:
        return self.asked.name

    def describe(self) -> str:
        asked = self.asked
        if not self.strength:
            signs = ((">=", asked.lower), ("<=", asked.upper))
            bounds = [f"{k} {sign} {v:g}" for sign, own in signs for k, v in own.items()]
            more = f" and {len(bounds) - 10:,} more" * (len(bounds) > 10)
            listed = ", ".join(bounds[:10]) + more
            return f"The model was fitted by maximum likelihood within bounds: {listed}."
        mix = f" (L1 ratio {asked.l1_ratio:g})" if 0 < asked.l1_ratio < 1 else ""
        scale = "standardised" if asked.standardize else "unstandardised"
        text = f"The {self.name} penalty{mix} has strength {self.strength:.4g}"
        scope = " (indicators left as they are)" if asked.standardize == "auto" else ""
        text += f" on {scale} columns{scope}"
        if self.tuning is not None:
            rule = "least log loss" if asked.rule == "min" else "one-standard-error rule"
            fitted = self.tuning.n_folds
            if asked.folds is None and fitted < FOLDS:
                text += f", chosen by cross-validation on {fitted} held-out folds"
            else:
                text += f", chosen by {fitted}-fold cross-validation"
            text += f" ({rule}, seed {asked.seed})"
        return f"{text}. Coefficients are in the columns' own units."


def as_penalty(penalty: object) -> Penalty:
    if isinstance(penalty, Penalty):
        return penalty
    if isinstance(penalty, str) and penalty in ("ridge", "lasso"):
        return Penalty(l1_ratio=float(penalty == "lasso"))
    raise InputError(
        f"penalty must be None, 'ridge', 'lasso' or a berkson.Penalty. Got {penalty!r}. "
        "For the elastic net, give berkson.Penalty(l1_ratio=0.5)."
    )


def _require(holds: bool, name: str, value: object, wanted: str) -> None:
    if not holds:
        raise InputError(f"The penalty's {name} must be {wanted}. Got {value!r}.")


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _strength(value: Any) -> float:
    _require(_is_finite(value) and value >= 0, "strength", value, "finite and 0 or more")
    return float(value)


def _positive(name: str, value: Any) -> float:
    _require(_is_finite(value) and value > 0, name, value, "finite and above 0")
    return float(value)


def _whole(name: str, value: Any, least: int) -> int:
    holds = isinstance(value, Integral) and int(value) >= least
    _require(holds, name, value, f"a whole number of at least {least}")
    return int(value)


def _by_name(name: str, values: Any, neutral: float, least: float = -math.inf) -> dict[str, float]:
    values = {} if values is None else values
    _require(hasattr(values, "items"), name, values, "a dict by column or term name")
    wanted = "a finite number" + ", 0 or more" * (least == 0)
    for key, value in values.items():
        holds = (_is_finite(value) and value >= least) or value == neutral
        _require(holds, f"{name}[{key!r}]", value, wanted)
    return {str(key): float(value) for key, value in values.items() if math.isfinite(value)}
