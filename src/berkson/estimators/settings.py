"""Checks on an estimator's constructor arguments, declared as data."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from berkson.errors import InputError

Rule = tuple[Callable[[Any], bool], str]  # a test, and what passes it


def number(low: float, high: float = math.inf, *, above: bool = False) -> Rule:
    def test(value: Any) -> bool:
        is_number = isinstance(value, float | int | Real)
        return is_number and (value > low if above else value >= low) and bool(value <= high)

    start = f"above {low}" if above else f"of at least {low}"
    return test, f"a number {start if high == math.inf else f'from {low} to {high}'}"


def whole_number(low: int) -> Rule:
    return (
        lambda value: isinstance(value, int | Integral) and int(value) >= low,
        f"a whole number of at least {low}",
    )


def one_of(*options: str | None) -> Rule:
    return (
        lambda value: isinstance(value, str | None) and value in options,
        " or ".join(map(repr, options)),
    )


def either(first: Rule, second: Rule) -> Rule:
    return lambda value: first[0](value) or second[0](value), f"{first[1]}, or {second[1]}"


FLAG: Rule = lambda value: isinstance(value, bool | np.bool_), "True or False"
N_JOBS: Rule = (
    lambda value: value is None or (isinstance(value, Integral) and int(value) != 0),
    "None, or a whole number other than 0",
)
CLASS_WEIGHT = either(
    one_of(None, "balanced"), (lambda value: isinstance(value, dict), "a dict by class")
)
SOLVER = one_of("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")


def keep_arguments(arguments: dict[str, Any]) -> None:
    """Stores a constructor's `locals()` on its `self`, unchanged, as scikit-learn requires."""
    for name, value in arguments.items():
        if name != "self":
            setattr(arguments["self"], name, value)


def check_settings(estimator: Any, rules: Mapping[str, Rule]) -> None:
    check_arguments(type(estimator).__name__, partial(getattr, estimator), rules)


def check_arguments(owner: str, value_of: Callable[[str], Any], rules: Mapping[str, Rule]) -> None:
    for name, (test, wanted) in rules.items():
        if not test(value := value_of(name)):
            raise InputError(f"The {name!r} parameter of {owner} must be {wanted}. Got {value!r}.")
