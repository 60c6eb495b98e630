"""How many rows a prediction model needs, by Riley's three criteria."""

import math
from typing import NamedTuple

from berkson.errors import InputError
from berkson.present.records import Heading, Labelled, Table

SHRINKAGE = 0.9
MARGIN = 0.05
ASSUMED_SHARE = 0.15  # of the largest possible R-squared, when nothing better is known


class SampleSize(NamedTuple):
    """The rows needed for each of the three criteria."""

    shrinkage: int  # the expected calibration slope is at least 0.9
    optimism: int  # Nagelkerke's R-squared is overstated by at most 0.05
    overall_risk: int  # the event rate is known to within 0.05

    @property
    def needed(self) -> int:
        return max(self)


def largest_r_squared(event_rate: float) -> float:
    """The Cox-Snell R-squared of perfect predictions."""
    return 1 - math.pow(event_rate**event_rate * (1 - event_rate) ** (1 - event_rate), 2)


def minimum_sample_size(
    parameters: int, event_rate: float, r_squared: float | None = None
) -> SampleSize:
    """`parameters` excludes the intercept; `r_squared` is Cox and Snell's, on new data."""
    if not 0 < event_rate < 1 or parameters < 0:
        raise InputError("Give a number of parameters and an event rate between 0 and 1.")
    largest = largest_r_squared(event_rate)
    expected = ASSUMED_SHARE * largest if r_squared is None else r_squared
    if not 0 < expected <= largest * (1 + 1e-9):
        raise InputError(
            f"r_squared is {r_squared}. At this event rate it lies between 0 and {largest:.3f}."
        )

    def rows_for(shrinkage: float) -> int:
        return math.ceil(parameters / ((shrinkage - 1) * math.log(1 - expected / shrinkage)))

    return SampleSize(
        rows_for(SHRINKAGE),
        rows_for(expected / (expected + MARGIN * largest)),
        math.ceil((1.96 / MARGIN) ** 2 * event_rate * (1 - event_rate)),
    )


def sample_size_table(parameters: int, event_rate: float, log_loss: float, n: float) -> Table:
    """The criteria for a model whose validated log loss is `log_loss`."""
    largest = largest_r_squared(event_rate)
    r_squared = 1 - (1 - largest) * math.exp(2 * min(log_loss, 1))
    basis = f"the validated Cox-Snell R-squared of {r_squared:.3g}"
    if not r_squared > 0.01 * largest:
        r_squared = ASSUMED_SHARE * largest
        basis = (
            f"an assumed Cox-Snell R-squared of {r_squared:.3g} ({ASSUMED_SHARE:.0%} of the "
            "largest possible), since validation found next to none"
        )
    size = minimum_sample_size(parameters, event_rate, r_squared)
    rows = [
        (Labelled("shrinkage", "Expected calibration slope of 0.9 or more"), size.shrinkage),
        (Labelled("optimism", "Nagelkerke R-squared overstated by 0.05 or less"), size.optimism),
        (Labelled("overall_risk", "Overall risk known to within 0.05"), size.overall_risk),
        (Labelled("needed", "Needed"), size.needed),
        (Labelled("available", "Available"), n),
    ]
    note = f"These are Riley's criteria for a {parameters:,}-parameter model. They use {basis}."
    columns = [Heading("criterion", "Criterion", "text"), Heading("size", "Sample size", "count")]
    return Table("sample_size", "Minimum sample size", columns, rows, [note])
