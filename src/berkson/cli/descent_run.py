"""What `berkson descend` shows of a finished descent: text, JSON and pictures."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from berkson.cli.console import notify
from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.estimators.descent import GradientDescentClassifier
from berkson.estimators.distance import Distance
from berkson.output import writing
from berkson.present.records import Document, Heading, Table
from berkson.tables.sample import Sample

MOST_TERMS = 40


@dataclass(frozen=True)
class Examples:
    X: Any
    y: Array
    weights: Array | None


@dataclass(frozen=True)
class DescentReport:
    model: GradientDescentClassifier
    distance: Distance
    sample: Sample
    train: Examples
    test: Examples | None

    def as_dict(self) -> dict[str, Any]:
        model, distance, outcome = self.model, self.distance, self.sample.outcome
        return {
            "target": outcome.label,
            "positive": outcome.positive,
            "classes": outcome.classes,
            "batch_size": model.batch_size,
            "learning_rate": model.learning_rate,
            "outcome": model.outcome_,
            "epochs": model.n_iter_,
            "train_rows": len(self.train.y),
            "test_rows": len(self.test.y) if self.test else 0,
            "train_accuracy": self._accuracy(self.train),
            "test_accuracy": self._accuracy(self.test) if self.test else None,
            "cost": distance.cost,
            "optimal_cost": distance.optimal_cost,
            "cost_gap": distance.cost_gap,
            "coef_error": distance.coef_error,
            "probability_error": distance.probability_error,
            "coef": self._by_term(model.intercept_, model.coef_),
            "optimum": self._by_term(distance.intercept, distance.coef),
        }

    def document(self) -> Document:
        parts = {"Training": self.train, "Test": self.test}
        rows = [(name, len(own.y), self._accuracy(own)) for name, own in parts.items() if own]
        columns = [Heading("set", ""), Heading("rows", "Rows", "count")]
        accuracy = Table("accuracy", "", [*columns, Heading("right", "Accuracy", ".4f")], rows)
        return Document([self._account(), accuracy, self._how_far(), self._coefficients()])

    def save_pictures(self, folder: Path) -> list[Path]:
        from berkson.plot.style import offscreen_axes

        folder.mkdir(parents=True, exist_ok=True)
        saved = []
        for name, draw in self._drawings().items():
            try:
                figure = draw(ax=offscreen_axes()).figure
            except InputError as error:
                notify(f"There is no {name}.png. {error}")
                continue
            saved.append(folder / f"{name}.png")
            with writing(saved[-1]) as file:
                figure.savefig(file, format="png", dpi=120)
        return saved

    def _accuracy(self, rows: Examples) -> float:
        return float(self.model.score(rows.X, rows.y, rows.weights))

    def _by_term(self, intercepts: Array | None, slopes: Array | None) -> dict[str, float] | None:
        if intercepts is None or slopes is None:
            return None
        columns = ["Intercept", *self.sample.design.column_names]
        prefixes = [""] if len(slopes) == 1 else [f"{c}:" for c in self.sample.outcome.classes]
        return {
            prefix + columns[j]: row[j]
            for prefix, row in zip(prefixes, np.column_stack([intercepts, slopes]), strict=True)
            for j in range(0 if self.model.fit_intercept else 1, len(columns))
        }

    def _account(self) -> str:
        model, outcome = self.model, self.sample.outcome
        event = f"The model is for the probability that {outcome.label} is {outcome.positive}."
        if outcome.positive is None:
            event = f"The model is for the {outcome.n_classes} classes of {outcome.label}."
        size = model.batch_size
        kind = {None: "Batch", 1: "Per-sample"}.get(size, f"Mini-batch ({size} rows)")
        return (
            f"{event} {kind} descent at learning rate {model.learning_rate} ran for "
            f"{model.n_iter_:,} epochs, and its outcome was “{model.outcome_}”."
        )

    def _how_far(self) -> str:
        distance = self.distance
        start = f"The cost is {distance.cost:.8g}"
        if distance.coef is None:
            return f"{start}. No finite optimum exists: the training rows are separated."
        return (
            f"{start}, which is {distance.cost_gap:.2g} above the optimum. "
            "The largest distance from the optimum is "
            f"{distance.coef_error:.2g} in a coefficient and {distance.probability_error:.2g} in "
            "a probability."
        )

    def _coefficients(self) -> Table:
        result = self.as_dict()
        shown = {"coef": "Descent"} | ({"optimum": "Optimum"} if result["optimum"] else {})
        columns = [Heading("term", "Term"), *(Heading(*names, ".6g") for names in shown.items())]
        rows = [(term, *(result[key][term] for key in shown)) for term in result["coef"]]
        cut = f"These are the first {MOST_TERMS} of {len(rows):,}; --json gives them all."
        return Table(
            "coefficients", "", columns, rows[:MOST_TERMS], [cut] * (len(rows) > MOST_TERMS)
        )

    def _drawings(self) -> dict[str, Callable[..., Any]]:
        from berkson import plot

        model, train, least = self.model, self.train, self.distance.optimal_cost
        drawings: dict[str, Callable[..., Any]] = {}
        drawings["cost"] = partial(plot.cost_history, model, optimal_cost=least)
        names, labels = self.sample.design.column_names, np.array(self.sample.outcome.classes)
        if len(names) == 2:
            named = copy(model)
            named.classes_ = labels
            sets = [rows for rows in (train, self.test) if rows]
            data = [part for rows in sets for part in (rows.X, labels[rows.y])]
            drawings["boundary"] = partial(
                plot.decision_boundary, named, *data, feature_names=names
            )
            if train.weights is None:
                paths = partial(plot.descent_paths, train.X, train.y, model, feature_names=names)
                drawings["paths"] = paths
        else:
            notify("For the boundary and the paths, choose two numeric columns with --features.")
        return drawings | {
            "sigmoid": plot.sigmoid,
            "log-loss": plot.log_loss,
            "convexity": plot.convexity,
        }
