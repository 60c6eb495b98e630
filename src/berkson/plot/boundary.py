"""The decision boundary of any classifier with two features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgb

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.plot import style
from berkson.tables.reading.columns import label

GRID = 200
MOST_POINTS = 3000  # of each of training and test; more only hide one another
TINT = 0.3  # the shading's strongest share of a class's colour


def decision_boundary(
    model: Any,
    X: Any,
    y: Any = None,
    X_test: Any = None,
    y_test: Any = None,
    *,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows by class, over the model's probabilities and the line where its choice changes.

    `model` is a fitted scikit-learn classifier or pipeline with `X` and `y`, or a `berkson.fit`
    model with its table as `X` and no `y`. Test rows, if given, are drawn hollow.
    """
    adapter = _TableModel(model) if hasattr(model, "recipe") else _Classifier(model)
    groups = {"training": adapter.rows(X, y)}
    if X_test is not None:
        groups["test"] = adapter.rows(X_test, y_test)
    frames = [frame for frame, _ in groups.values()]
    scales = [_Scale.of([frame.iloc[:, position] for frame in frames]) for position in (0, 1)]
    names = feature_names or [str(name) for name in frames[0].columns]

    ax = style.axes(ax)
    _shade(ax, scales, adapter.probabilities, adapter.classes)
    random = np.random.default_rng(0)
    present = {name for _, labels in groups.values() for name in labels}
    classes = [*adapter.classes, *sorted(present.difference(adapter.classes))]
    for group, (frame, labels) in groups.items():
        shown = random.permutation(len(frame))[:MOST_POINTS]
        points = np.array([scales[j].place(frame.iloc[shown, j], random) for j in (0, 1)])
        for index, name in enumerate(classes):
            if (own := labels[shown] == name).any():
                caption = style.plain(name, 30) + (f", {group}" if len(groups) > 1 else "")
                ax.scatter(*points[:, own], label=caption, **_marks(index, group == "test"))
    for axis, scale in zip((ax.xaxis, ax.yaxis), scales, strict=True):
        if scale.levels:
            axis.set_ticks(range(len(scale.levels)), [style.plain(x, 20) for x in scale.levels])
    title = "Decision boundary"
    if max(map(len, frames)) > MOST_POINTS:
        title += ", with a sample of the rows"
    return style.finish(ax, title, style.plain(names[0]), style.plain(names[1]), legend=True)


class _Classifier:
    def __init__(self, model: Any) -> None:
        if not hasattr(model, "classes_"):
            raise InputError("The model is not a fitted classifier. Fit it first.")
        self.model, self.classes = model, [label(value) for value in model.classes_]
        self.names = list(getattr(model, "feature_names_in_", []))
        _require_two(getattr(model, "n_features_in_", 2))

    def rows(self, X: Any, y: Any) -> tuple[Any, Array]:
        return _labelled_rows(X, y, self.names)

    def probabilities(self, across: Array, up: Array) -> Array:
        import pandas as pd

        grid = pd.DataFrame(dict(zip(self.names or (0, 1), (across, up), strict=True)))
        grid = grid if self.names else grid.to_numpy()
        if hasattr(self.model, "predict_proba"):
            return np.asarray(self.model.predict_proba(grid))
        chosen: Array = np.asarray(self.model.predict(grid))[:, None] == self.model.classes_
        return chosen.astype(np.float64)


class _TableModel:
    def __init__(self, model: Any) -> None:
        from berkson.assess.views import views_of

        self.model, self.views = model, views_of(model)
        self.classes = list(self.views.classes)
        self.names = list(model.design.variables)
        _require_two(len(self.names))

    def rows(self, data: Any, y: Any) -> tuple[Any, Array]:
        import pandas as pd

        from berkson.tables.sample import new_sample

        variables = self.model.design.variables
        if y is None:
            sample = new_sample(self.model.recipe, data)
            frame = pd.DataFrame({name: sample.values[name] for name in self.names})
            for name in self.names:
                if variables[name].kind == "factor":
                    frame[name] = pd.Categorical.from_codes(frame[name], variables[name].levels)
            # Successes out of trials are drawn as the commoner outcome.
            y = sample.y if sample.trials is None else np.rint(sample.y)
            return frame, np.array(self.classes)[self.views.labels(y)]
        frame, labels = _labelled_rows(data, y, self.names)
        factors = {name: "category" for name in self.names if variables[name].kind == "factor"}
        if self.views.is_merged:
            raise InputError("With so many ordered classes, give the whole table as X, and no y.")
        return frame.astype(factors), labels

    def probabilities(self, across: Array, up: Array) -> Array:
        grid = dict(zip(self.names, (across, up), strict=True))
        if offset := self.model.settings.offset:
            grid.setdefault(offset, np.zeros(len(up)))
        if self.model.outcome.ordered:
            from berkson.model.ordinal_scoring import Question
            from berkson.model.scoring import score

            linear = score(self.model, grid, None, Question(self.model.classes[0])).scores
            scores = self.views.scores(linear, self.model.scoring_coef)
            return np.exp(self.views.log_probabilities(scores)).T
        predicted = np.asarray(self.model.predict(grid))
        return np.column_stack([1 - predicted, predicted]) if predicted.ndim == 1 else predicted


def _require_two(n_features: int) -> None:
    if n_features != 2:
        raise InputError(f"A boundary plot needs a model of two features, not {n_features}.")


def _labelled_rows(X: Any, y: Any, names: Sequence[str]) -> tuple[Any, Array]:
    """The complete rows, as a frame of two columns, and their classes as text."""
    import pandas as pd

    if hasattr(X, "columns"):
        header = list(getattr(X, "column_names", X.columns))
        if absent := [name for name in names if name not in header]:
            raise InputError(f"X has no column {absent[0]!r}, which the model uses.")
        X = X if isinstance(X, pd.DataFrame) else pd.DataFrame({n: np.array(X[n]) for n in header})
        frame = X[list(names or header)]
    else:
        frame = pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X).infer_objects()
        _require_two(frame.shape[1])
        frame.columns = names or ["Feature 1", "Feature 2"]
    _require_two(frame.shape[1])
    outcomes = np.ravel(y)
    if y is None or len(outcomes) != len(frame):
        raise InputError(f"Give a class in y for each of the {len(frame)} rows of X.")
    complete = frame.notna().all(axis=1).to_numpy() & pd.notna(outcomes)
    codes, distinct = pd.factorize(outcomes[complete])
    return frame[complete], np.array([label(value) for value in distinct])[codes]


@dataclass(frozen=True)
class _Scale:
    """One axis: a range of numbers, or a band for each level."""

    grid: Array
    levels: tuple[Any, ...] = ()

    @classmethod
    def of(cls, columns: Sequence[Any]) -> "_Scale":
        import pandas as pd

        values = pd.concat(columns)
        if values.empty:
            raise InputError("There are no complete rows to draw.")
        if values.dtype.kind not in "iuf":
            levels = tuple(values.astype("category").cat.categories)
            return cls(np.linspace(-0.49, len(levels) - 0.51, GRID), levels)
        low, high = float(values.min()), float(values.max())
        margin = 0.04 * (high - low) or 0.5
        # A model may take the logarithm of a positive column.
        return cls(
            np.linspace(
                max(low - margin, low / 2) if low > 0 else low - margin, high + margin, GRID
            )
        )

    def values(self) -> Array:
        return np.array(self.levels)[np.rint(self.grid).astype(int)] if self.levels else self.grid

    def place(self, column: Any, random: np.random.Generator) -> Array:
        if not self.levels:
            return np.asarray(column, dtype=np.float64)
        bands = np.array([self.levels.index(value) for value in column])
        jittered: Array = bands + random.uniform(-0.25, 0.25, len(bands))
        return jittered


def _shade(
    ax: Axes, scales: Sequence[_Scale], predict: Callable[[Array, Array], Array], classes: list[str]
) -> None:
    across, up = np.meshgrid(scales[0].values(), scales[1].values())
    chances = predict(across.ravel(), up.ravel()).reshape(GRID, GRID, len(classes))
    x, y = scales[0].grid, scales[1].grid
    image: dict[str, Any] = {
        "extent": (x[0], x[-1], y[0], y[-1]),
        "origin": "lower",
        "aspect": "auto",
    }
    colours = np.array([to_rgb(style.colour(index)) for index in range(len(classes))])
    if len(classes) == 2:
        first, second = 1 - TINT * (1 - colours)
        shades = LinearSegmentedColormap.from_list("classes", [first, (1, 1, 1), second])
        drawn = ax.imshow(chances[..., 1], cmap=shades, vmin=0, vmax=1, **image)
        bar = ax.figure.colorbar(
            drawn, ax=ax, label=f"Probability of {style.plain(classes[1], 30)}"
        )
        style.cover_scripts(bar.ax.yaxis.label)
    else:
        # The likeliest class's colour, fading to white as its lead over a guess falls to nothing.
        certainty = (chances.max(axis=-1, keepdims=True) * len(classes) - 1) / (len(classes) - 1)
        tints = TINT * np.nan_to_num(certainty) * (1 - colours[chances.argmax(axis=-1)])
        ax.imshow(np.clip(1 - tints, 0, 1), **image)
    for index in range(1 if len(classes) == 2 else len(classes)):
        lead = chances[..., index] - np.delete(chances, index, axis=-1).max(axis=-1)
        if (lead > 0).any() and (lead < 0).any():
            ax.contour(x, y, lead, levels=[0], colors=style.BLACK, linewidths=1.2)
    ax.plot([], [], color=style.BLACK, linewidth=1.2, label="Boundary")


def _marks(index: int, is_test: bool) -> dict[str, Any]:
    marker = style.MARKERS[index % len(style.MARKERS)]
    if is_test:
        return {"marker": marker, "s": 30, "facecolor": "white", "edgecolor": style.BLACK}
    return {"marker": marker, "s": 20, "color": style.colour(index), "alpha": 0.9, "linewidth": 0}
