"""How often 95% intervals hold the truth: `python -m benchmarks.intervals [WORD ...]`.

Prints the rows of the table in docs/methods.md whose names hold any of the words, or all of them.
"""

import sys
import warnings
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import ndtri

import berkson

SAMPLES = 1000

Random = np.random.Generator
Trial = Callable[[Random], list[bool]]  # whether each of a row's intervals holds the truth


def holds(limits: pd.DataFrame, name: str, truth: float) -> bool:
    return bool(limits.at[name, "lower"] <= truth <= limits.at[name, "upper"])


def outcomes(random: Random, n_rows: int, intercept: float, slope: float = 1.0) -> pd.DataFrame:
    x, z, noise = random.normal(size=(3, n_rows))
    y = random.logistic(size=n_rows) < intercept + slope * x + 0.5 * z
    return pd.DataFrame({"x": x, "z": z, "noise": noise, "y": y})


def independent(n_rows: int, intercept: float, slope: float, random: Random) -> list[bool]:
    table = outcomes(random, n_rows, intercept, slope)
    model, firth = (berkson.fit("y ~ .", table, method=method) for method in ("auto", "firth"))
    found = model.conf_int(method="wald"), model.conf_int(table), firth.conf_int()
    return [holds(limits, "x", slope) for limits in found]


def multinomial(n_rows: int, random: Random) -> list[bool]:
    x, z = random.normal(size=(2, n_rows))
    y = np.argmax(np.array([0 * x, x - 1, z - x]) + random.gumbel(size=(3, n_rows)), axis=0)
    table = pd.DataFrame({"x": x, "z": z, "y": np.array(["a", "b", "c"])[y]})
    model = berkson.fit("y ~ x + z", table, baseline="a")
    return [holds(model.conf_int(data), "b:x", 1.0) for data in (None, table)]


def clustered(n_clusters: int, imbalance: float, random: Random) -> list[bool]:
    """x is constant in each cluster, and z is not. A shared normal draw links the outcomes."""
    shares = np.exp(imbalance * ndtri((np.arange(n_clusters) + 0.5) / n_clusters))
    sizes = np.ceil(20 * shares / shares.mean()).astype(int)
    x, shared = random.normal(size=(2, n_clusters)).repeat(sizes, axis=1)
    z, own = random.normal(size=(2, len(x)))
    chance = 1 / (1 + np.exp(-0.5 * (x + z)))
    y = 0.2**0.5 * shared + 0.8**0.5 * own < ndtri(chance)
    table = pd.DataFrame({"x": x, "z": z, "y": y, "g": np.arange(n_clusters).repeat(sizes)})
    limits = berkson.fit("y ~ x + z", table, cluster="g").conf_int()
    return [holds(limits, name, 0.5) for name in "xz"]


def weighted(n_rows: int, spread: float, random: Random) -> list[bool]:
    table = outcomes(random, n_rows, -1.0).assign(w=random.lognormal(0, spread, n_rows))
    models = (berkson.fit("y ~ x + z", table, weights="w", cov=cov) for cov in ("HC0", "HC3"))
    return [holds(model.conf_int(), "x", 1.0) for model in models]


@cache
def model_of_x() -> berkson.Model:
    return berkson.fit("y ~ x", outcomes(np.random.default_rng(0), 1000, 0.0))


def evaluated(n_events: int, n_others: int, auc: float, random: Random) -> list[bool]:
    """x is normal in each class, so the AUC and the true slope of the log odds are known."""
    y, distance = np.repeat([True, False], [n_events, n_others]), 2**0.5 * ndtri(auc)
    table = pd.DataFrame({"x": random.normal(distance * y), "y": y})
    limits = berkson.evaluate(model_of_x(), table).table
    slope = distance / model_of_x().coef["x"]
    return [holds(limits, "auc", auc), holds(limits, "calibration_slope", slope)]


ROWS: dict[tuple[str, str], Trial] = {
    ("Wald, profile, Firth", "500 rows"): partial(independent, 500, -1.0, 1.0),
    ("Wald, profile, Firth", "50 rows"): partial(independent, 50, -0.5, 1.0),
    ("Wald, profile, Firth", "40 rows, slope 3"): partial(independent, 40, 0.0, 3.0),
    ("Wald, profile, Firth", "500 rows, about 10 events"): partial(independent, 500, -4.5, 1.0),
    ("Multinomial Wald, profile", "100 rows, 3 classes"): partial(multinomial, 100),
    **{
        ("Clustered, between and within", f"{count} {kind} clusters"): partial(
            clustered, count, imbalance
        )
        for kind, imbalance in (("equal", 0.0), ("unequal", 1.0))
        for count in (10, 20, 50, 200)
    },
    **{
        ("Weighted HC0, HC3", f"{n_rows:,} rows, log weights' SD {spread}"): partial(
            weighted, n_rows, spread
        )
        for n_rows, spread in ((200, 0.5), (200, 1.5), (2000, 1.5))
    },
    **{
        ("AUC, calibration slope", f"{events} events in {events + others}, AUC {auc}"): partial(
            evaluated, events, others, auc
        )
        for events, others in ((10, 200), (30, 300), (200, 400))
        for auc in (0.75, 0.97)
    },
}


def main(words: list[str]) -> None:
    warnings.simplefilter("ignore", berkson.SeparationWarning)
    for (intervals, data), trial in ROWS.items():
        if not words or any(word in f"{intervals} {data}" for word in words):
            random = np.random.default_rng(0)
            rates = 100 * np.mean([trial(random) for _ in range(SAMPLES)], axis=0)
            print(f"| {intervals} | {data} | {', '.join(f'{rate:.1f}' for rate in rates)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
