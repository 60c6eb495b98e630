"""What a saved model keeps of its fit. Importing this loads no solver."""

from dataclasses import dataclass

from berkson.engine.arrays import Array

# An ordinal model with more thresholds keeps no covariance of one with another.
MOST_JOINT_THRESHOLDS = 100


@dataclass(frozen=True, eq=False)
class Separation:
    complete: bool  # every row is predicted perfectly
    n_rows: int  # the rows for which some class is ruled out
    signs: Array  # (K, 1 + p): 0 if finite, else +1 or -1, or NaN where either sign separates
    direction: Array  # (K, 1 + p): separates those rows by 1 or more, and moves no other row
    finite_part: Array | None = None  # (K, 1 + p): in the limit, what scores the other rows
    edges: Array | None = None  # (count, K, 1 + p): in the limit, extreme separating directions


@dataclass(frozen=True)
class Statistics:
    loglik: float  # unpenalised; with trials it includes the binomial coefficients
    null_loglik: float  # of the intercept and the offset alone
    saturated_loglik: float
    nobs: int | float  # rows used, or the sum of their counts
    n_parameters: int  # not aliased; under a penalty, not zero
    class_totals: tuple[float, ...]  # weighted, in the order of the outcome's classes
    iterations: int
    log_arrangements: float = 0.0  # the binomial coefficients' share of each log-likelihood
    n_clusters: int | None = None
    penalised_loglik: float | None = None  # Firth's
    dispersion: float | None = None  # Pearson's, if rows have several trials


@dataclass(frozen=True)
class SurveyCounts:
    """Among the rows that were fitted. With replicate weights, only `df` is known."""

    df: int
    n_strata: int = 0
    n_units: int = 0
    n_lonely: int = 0  # strata with one unit
