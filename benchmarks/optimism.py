"""The bias of validation against the truth on new data: `python -m benchmarks.optimism [SAMPLES]`.

Prints the table in docs/validation.md. Predictors are independent normals, so a model's true
performance is an integral over its score, which has no sampling error.
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq, root
from scipy.special import expit

import berkson
from berkson.assess.advice import overfitting_slope

GRID = np.linspace(-6, 6, 241)
DENSITY = np.exp(-(GRID**2) / 2) / np.exp(-(GRID**2) / 2).sum()
METRICS = ["calibration_slope", "auc", "brier", "log_loss"]


class Scenario(NamedTuple):
    rows: int
    predictors: int
    event_rate: float
    spread: float  # the standard deviation of the true log odds

    @property
    def intercept(self) -> float:
        def excess(value: float) -> float:
            return float(expit(value + self.spread * GRID) @ DENSITY - self.event_rate)

        return float(brentq(excess, -20, 20))


SCENARIOS = [
    Scenario(200, 8, 0.12, 0.5),
    Scenario(200, 8, 0.12, 1.0),
    Scenario(200, 8, 0.12, 2.0),
    Scenario(48, 8, 0.5, 1.0),
    Scenario(200, 20, 0.3, 1.5),
    Scenario(100, 4, 0.2, 1.0),
    Scenario(200, 9, 0.3, 1.0),
    Scenario(250, 8, 0.4, 0.4),
    Scenario(250, 8, 0.4, 1.0),
    Scenario(500, 8, 0.4, 1.5),
]


def true_metrics(coef: np.ndarray, intercept: float, spread: float) -> list[float]:
    """Of the model with these coefficients, when only the first predictor has an effect."""
    size = np.linalg.norm(coef[1:])
    aligned = coef[1] / size
    log_odds = intercept + spread * (aligned * GRID[:, None] + np.sqrt(1 - aligned**2) * GRID)
    risks, scores = expit(log_odds) @ DENSITY, coef[0] + size * GRID
    events, others = risks * DENSITY, (1 - risks) * DENSITY
    columns = np.array([np.ones(len(GRID)), GRID])
    line = root(lambda b: columns @ (events - DENSITY * expit(b @ columns)), [intercept, 0.0]).x
    return [
        line[1] / size,
        events @ (np.cumsum(others) - others / 2) / events.sum() / others.sum(),
        events @ expit(-scores) ** 2 + others @ expit(scores) ** 2,
        events @ np.logaddexp(0, -scores) + others @ np.logaddexp(0, scores),
    ]


def simulate(scenario: Scenario, samples: int, methods: tuple[str, ...]) -> pd.DataFrame:
    """For each sample: the truth, and each method's estimate less the truth."""
    random, intercept, records = np.random.default_rng(0), scenario.intercept, []
    for seed in range(samples):
        X = random.normal(size=(scenario.rows, scenario.predictors))
        y = random.logistic(size=scenario.rows) < intercept + scenario.spread * X[:, 0]
        frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
        with warnings.catch_warnings(action="ignore", category=berkson.SeparationWarning):
            model = berkson.fit("y ~ .", frame)
        truth = true_metrics(model.scoring_coef[0], intercept, scenario.spread)
        record = {("truth", key): value for key, value in zip(METRICS, truth, strict=True)}
        record["heuristic", METRICS[0]] = overfitting_slope(model) - truth[0]
        for method in methods:
            # More resamples would only lessen the noise.
            found = berkson.validate(model, frame, 60, seed, method=method, stability=1).estimates
            record |= {(method, key): found[key].value - record["truth", key] for key in METRICS}
        records.append(record)
    return pd.DataFrame(records, columns=pd.MultiIndex.from_tuples(list(records[0])))


def main(samples: int) -> None:
    for scenario in SCENARIOS:
        errors = simulate(scenario, samples, ("auto", "bootstrap"))
        mean, error = errors.mean(), errors.sem()
        events = scenario.rows * scenario.event_rate / scenario.predictors
        cells = [str(scenario.rows), str(scenario.predictors), f"{events:.0f}"]
        for key in METRICS[:2]:
            default = f"{mean['auto', key]:+.3f} ± {error['auto', key]:.3f}"
            cells += [f"{mean['truth', key]:.2f}", default, f"{mean['bootstrap', key]:+.3f}"]
        cells += [f"{mean['auto', key]:+.3f}" for key in METRICS[2:]]
        print("|", " | ".join(cells), f"| {mean['heuristic', METRICS[0]]:+.2f} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 600)
