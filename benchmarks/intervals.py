"""How often 95% intervals hold the truth: `python -m benchmarks.intervals [WORD ...]`.

Prints the rows of the table in docs/methods.md whose names hold any of the words, or all of them.
"""

import sys
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit, ndtr, ndtri

import berkson

SAMPLES, FEWER_SAMPLES = 1000, 400
FAMILIES = ("probit", "cloglog", "Firth", "multinomial", "ordinal")
UNEVEN = "200 rows, log weights' SD 1.5"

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


def in_clusters(n_clusters: int, imbalance: float, random: Random) -> pd.DataFrame:
    """x is constant in each cluster, and z is not. A shared normal draw links the `error`s."""
    shares = np.exp(imbalance * ndtri((np.arange(n_clusters) + 0.5) / n_clusters))
    sizes = np.ceil(20 * shares / shares.mean()).astype(int)
    x, shared = random.normal(size=(2, n_clusters)).repeat(sizes, axis=1)
    z, own = random.normal(size=(2, len(x)))
    error = 0.2**0.5 * shared + 0.8**0.5 * own
    return pd.DataFrame({"x": x, "z": z, "error": error, "g": np.arange(n_clusters).repeat(sizes)})


def with_weights(n_rows: int, spread: float, random: Random) -> pd.DataFrame:
    x, z, error = random.normal(size=(3, n_rows))
    return pd.DataFrame({"x": x, "z": z, "error": error, "w": random.lognormal(0, spread, n_rows)})


def covered(table: pd.DataFrame, family: str = "logit", **options: Any) -> list[bool]:
    """Whether the slopes of x and z, both 0.5, are held. The errors are standard normal."""
    scores, uniform = 0.5 * (table.x + table.z), ndtr(table.error)
    names = ["x", "z"]
    if family == "multinomial":
        odds = np.exp(scores)
        y = np.sum([uniform > (1 + k * odds) / (2 + odds) for k in (0, 1)], axis=0)
        names, options = ["1:x", "1:z"], options | {"baseline": 0}
    elif family == "ordinal":
        y, options = np.digitize(scores + logit(uniform), [-1, 0, 1]), options | {"ordered": True}
    elif family in ("probit", "cloglog"):
        y = (table.error if family == "probit" else np.log(-np.log(uniform))) < scores
        options |= {"link": family}
    else:
        y, options = (
            logit(uniform) < scores,
            options | {"method": "firth" if family == "Firth" else "auto"},
        )
    limits = berkson.fit("y ~ x + z", table.assign(y=y), **options).conf_int()
    return [holds(limits, name, 0.5) for name in names]


def clustered(n_clusters: int, imbalance: float, family: str, random: Random) -> list[bool]:
    table = in_clusters(n_clusters, imbalance, random)
    plain = covered(table, cluster="g", cov="cluster") if family == "logit" else []
    return [*covered(table, family, cluster="g"), *plain]


def weighted(n_rows: int, spread: float, family: str, random: Random) -> list[bool]:
    table = with_weights(n_rows, spread, random)
    kinds = ("CR2", "HC0") if family == "logit" else ("CR2",)
    return [covered(table, family, weights="w", cov=cov)[0] for cov in kinds]


def within_groups(is_weighted: bool, random: Random) -> list[bool]:
    """The conditional logit of matched pairs, then fixed effects for the clusters themselves."""
    table = in_clusters(10, 1.0, random).assign(w=lambda t: random.lognormal(0, 1.5, len(t)))
    roles: dict[str, Any] = {"weights": "w"} if is_weighted else {"cluster": "g"}
    if is_weighted:
        table["error"] = random.normal(size=len(table))
    y = logit(ndtr(table.error)) < 0.5 * table.z
    pairs = pd.concat([table.assign(y=y), table.assign(y=~y, z=0.0)]).reset_index(names="pair")
    table["y"] = random.logistic(size=len(table)) < 0.5 * table.z + table.x
    models = (
        berkson.fit("y ~ z + strata(pair)", pairs, **roles),
        berkson.fit("y ~ z | g", table, **roles),
    )
    return [holds(model.conf_int(), "z", 0.5) for model in models]


def derived(n_noise: int, random: Random) -> list[bool]:
    """A risk and a joint test. With 13 more columns, their degrees of freedom are bounded."""
    table = in_clusters(20 if n_noise else 10, 1.0, random)
    table["y"] = logit(ndtr(table.pop("error"))) < 0.5 * (table.x + table.z)
    noise = {f"n{k}": random.normal(size=len(table)) for k in range(n_noise)}
    model = berkson.fit("y ~ .", table := table.assign(**noise), cluster="g")
    risk = model.predict(table[:1].assign(x=1.0, z=-1.0), interval=True)
    return [holds(risk, 0, 0.5), not model.hypothesis("x = 0.5, z = 0.5").p < 0.05]


def surveyed(spread: float, random: Random) -> list[bool]:
    """15 strata of two units."""
    table = in_clusters(30, 0.3, random).assign(stratum=lambda t: t.g // 2)
    table["w"] = random.lognormal(0, spread, len(table))
    return covered(table, survey=berkson.Survey("w", "stratum", "g"))


def jackknifed(random: Random) -> list[bool]:
    table = in_clusters(20, 0.3, random).assign(w=lambda t: random.lognormal(0, 0.5, len(t)))
    replicates = {f"r{k}": table.w * (table.g != k) for k in range(20)}
    survey = berkson.Survey("w", replicates=tuple(replicates), scale=19 / 20)
    return covered(table.assign(**replicates), survey=survey)


def other_families(random: Random) -> list[bool]:
    table = with_weights(100, 0.0, random)
    return [covered(table, family)[0] for family in ("probit", "cloglog", "ordinal")]


def mixed(n_groups: int, random: Random) -> list[bool]:
    table = in_clusters(n_groups, 0.5, random)
    effects = random.normal(size=n_groups)[table.g]
    table["y"] = random.logistic(size=len(table)) < 0.5 * (table.x + table.z) + effects
    limits = berkson.fit("y ~ x + z + (1 | g)", table).conf_int()
    return [holds(limits, name, 0.5) for name in "xz"]


def imputed(random: Random) -> list[bool]:
    """x is missing more often among the events."""
    table = outcomes(random, 300, -0.5)
    table["x"] = table.x.mask(random.random(300) < 0.1 + 0.25 * table.y)
    limits = berkson.fit("y ~ x + z", table, missing="multiple").conf_int()
    return [holds(limits, "x", 1.0), holds(limits, "z", 0.5)]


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
    ("Probit, cloglog, ordinal", "100 rows"): other_families,
    **{
        ("Mixed between, within", f"{count} groups, SD 1 (400 samples)"): partial(mixed, count)
        for count in (10, 30)
    },
    ("Multiple imputation: x, z", "300 rows, a fifth lack x (400 samples)"): imputed,
    **{
        ("CR2 between, within; `cluster` likewise", f"{count} {kind} clusters"): partial(
            clustered, count, float(kind == "unequal"), "logit"
        )
        for count, kind in ((10, "equal"), (10, "unequal"), (20, "unequal"), (200, "unequal"))
    },
    **{
        (f"CR2 between, within: {family}", "10 unequal clusters"): partial(
            clustered, 10, 1.0, family
        )
        for family in FAMILIES
    },
    ("CR2: conditional, fixed effects", "10 unequal clusters"): partial(within_groups, False),
    ("CR2: a risk, a joint test", "10 unequal clusters"): partial(derived, 0),
    ("CR2: a risk, a joint test", "20 unequal clusters, 16 coefficients"): partial(derived, 13),
    **{
        ("Weighted CR2, HC0", f"{n_rows:,} rows, log weights' SD {spread}"): partial(
            weighted, n_rows, spread, "logit"
        )
        for n_rows, spread in ((200, 0.5), (200, 1.5), (2000, 1.5))
    },
    **{
        (f"Weighted CR2: {family}", UNEVEN): partial(weighted, 200, 1.5, family)
        for family in FAMILIES
    },
    ("Weighted CR2: conditional, fixed effects", UNEVEN): partial(within_groups, True),
    **{
        ("Survey between, within", f"15 strata of 2 units, log weights' SD {spread}"): partial(
            surveyed, spread
        )
        for spread in (0.5, 1.0)
    },
    ("Survey jackknife between, within", "20 units, log weights' SD 0.5"): jackknifed,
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
            count = FEWER_SAMPLES if f"{FEWER_SAMPLES} samples" in data else SAMPLES
            rates = 100 * np.mean([trial(random) for _ in range(count)], axis=0)
            print(f"| {intervals} | {data} | {', '.join(f'{rate:.1f}' for rate in rates)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
