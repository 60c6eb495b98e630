"""Binary and ordinal mixed models by maximum likelihood, with nested or crossed normal effects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
from scipy.linalg import block_diag, null_space

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset, make_dataset, part
from berkson.engine.threads import parallel_map, thread_budget
from berkson.errors import ConvergenceError, InputError
from berkson.inference.basis import Rows, design_gram, inverse_root
from berkson.inference.grouped.mixed_records import MixedFit, RandomTerm, SeparatedError
from berkson.inference.grouped.mixed_rows import GroupedRows, OrdinalRows
from berkson.inference.grouped.mixed_search import POINTS, MixedPoint, Search, evaluate
from berkson.inference.grouped.mixed_structure import Structure
from berkson.inference.grouped.mixed_variances import describe_terms, starting_entries
from berkson.inference.maximum import FAR, find_maximum, loss_at

MOST_CELLS = 250_000_000  # of the fixed design, which is held dense, as given and whitened: 4 GB
MOST_CLASSES = 50  # of an ordinal outcome: each threshold's error costs a pass
# A score's mean variance given its group's outcomes. Pairs reach this at an sd of about 6. Beyond
# it, Laplace's approximation has maxima at sds of 20 to 130 in data simulated with 0 to 3.
_MOST_SCORE_VARIANCE = 8.0


def fit_mixed(
    data: Dataset,
    effects: Sequence[RandomTerm],
    quadrature: int | str = "auto",
    *,
    start: MixedFit | None = None,
    held: Mapping[int, float] | None = None,
) -> MixedFit:
    """`held` fixes coefficients, by position.

    `start` is a fit of the same model to any rows. Such a refit's covariance is only rough.
    """
    _check_size(data)
    used = slice(None) if data.weights is None else np.flatnonzero(data.weights > 0)
    structure = Structure(effects, used, data.y[used])
    points = _first_points(quadrature, len(structure.columns))
    held = dict(held or {})
    with thread_budget():
        fixed = _FixedPart(_holding(data, held) if held else data)
        if fixed.separated is not None:
            used = np.flatnonzero(~fixed.separated & (data.weights is None or data.weights > 0))
            structure = Structure(effects, used, data.y[used])
        chunks, positions = structure.chunks(), np.arange(data.n_rows)[used]
        design = _dense(fixed.data)

        def grouped(chunk: Array) -> GroupedRows:
            rows = positions[chunk]
            kind: type[GroupedRows] = OrdinalRows if data.family.n_thresholds else GroupedRows
            return kind(
                data.family,
                fixed.whitening.T @ design.take(rows, axis=0).T,
                data.y[rows].astype(np.intp if data.family.n_thresholds else np.float64),
                part(data.weights, rows),
                part(fixed.data.offset, rows),
                [each if isinstance(each, float) else each[chunk] for each in structure.columns],
                structure.entries,
                structure.pattern(chunk),
            )

        parts = parallel_map(grouped, chunks)
        entries, inflation = starting_entries(structure, parts, fixed.ordinary, start)
        coefficients = fixed.ordinary * inflation
        if start is not None and start.separation is None and not held:
            coefficients = fixed.whitened(data.to_centred(start.scoring_coef[None])[0])
        first = evaluate([(rows, None) for rows in parts], np.append(coefficients, entries), points)
        search = Search(first, points > 1 and quadrature == "auto", errors=start is None)
        if points == 1 and quadrature == "auto":
            _check_approximation(search.top, data.total_weight)
        terms = describe_terms(effects, structure, chunks, search)

    top, width = search.top, len(coefficients)
    lift = fixed.data.to_original(fixed.transform.T).T
    finite = lift @ top.parameters[:width]
    finite[list(held)] = list(held.values())
    aliased = fixed.aliased & ~np.isin(np.arange(len(finite)), list(held))
    coef, scoring_coef, separation = np.where(aliased, np.nan, finite), finite, fixed.separation
    if separation is not None:
        separation = replace(separation, finite_part=finite[None])
        infinite = separation.signs[0] != 0
        coef[infinite] = separation.signs[0, infinite] * np.inf
        scoring_coef = finite + FAR * separation.direction[0]
    return MixedFit(
        coef=coef,
        scoring_coef=scoring_coef,
        aliased=aliased,
        separation=separation,
        covariance_root=lift @ search.root[:width],
        terms=terms,
        loglik=-top.value,
        ordinary_loglik=fixed.loglik,
        n_parameters=fixed.n_parameters + len(entries),
        points=top.points,
        settled=search.settled,
        iterations=search.iterations,
    )


class _FixedPart:
    """The ordinary fit, which finds aliasing and separation, and a whitening of what is left."""

    whitening: Array  # from the parameters, less any thresholds, to the centred coefficients
    ordinary: Array  # the parameters with no random effect

    def __init__(self, data: Dataset) -> None:
        self.data, self.separation, self.separated = data, None, None
        self.aliased, count = np.arange(data.n_columns) > 0, data.family.n_thresholds
        if not (data.intercept or count or design_gram(data).diagonal()[1:].any()):
            self.whitening, self.ordinary = np.zeros((data.n_columns, 0)), np.zeros(0)
            self.loglik, self.n_parameters = -loss_at(data, np.zeros((1, data.n_columns))), 0
            return
        maximum = find_maximum(data, "ml")
        basis, self.loglik, self.separation = maximum.basis, maximum.loglik, maximum.separation
        self.aliased &= ~basis.columns
        self.n_parameters, free = basis.size, np.eye(basis.size)
        if self.separation is not None and (self.separation.complete or count):
            raise SeparatedError(self.separation)
        # A unit of each parameter should move a typical score by about 1.
        unit = np.sqrt(data.total_weight / 5)
        if count:
            self.aliased = np.append(self.aliased, np.zeros(count, bool))
            self.whitening = basis.transform * unit
            thresholds = basis.to_centred(maximum.theta[None])[0, 0, -count:]
            self.ordinary = np.append(maximum.theta[: basis.width] / unit, thresholds)
            return
        if (cone := maximum.cone) is not None:
            # Rows that are certain in the limit are so whatever their groups' effects.
            free, direction = null_space(cone.span.T), (cone.span @ cone.inside)[None]
            moves = data.map(lambda chunk: Rows(chunk, basis.transform).times(direction)[0])
            self.separated = np.abs(np.concatenate(moves)) > 0.5
        root = inverse_root(free.T @ maximum.information @ free) * unit
        self.whitening = basis.transform @ free @ root
        self.ordinary = np.linalg.solve(root, free.T @ maximum.theta)

    @property
    def transform(self) -> Array:
        return np.asarray(block_diag(self.whitening, np.eye(self.data.family.n_thresholds)))

    def whitened(self, centred: Array) -> Array:
        rows = self.transform.any(axis=1)
        if rows.sum() > self.transform.shape[1]:
            return self.ordinary
        return np.asarray(np.linalg.solve(self.transform[rows], centred[rows]))


def _dense(data: Dataset) -> Array:
    """[1, X - shift]"""
    design = np.empty((data.n_rows, data.n_columns))
    data.map(lambda chunk: np.copyto(design[chunk.rows], chunk.block.toarray()))
    return design


def _holding(data: Dataset, held: dict[int, float]) -> Dataset:
    """The data with the held coefficients' share in the offset, and their columns set to 0."""
    design = _dense(data)
    design[:, 1:] += data.shift
    offset = design[:, list(held)] @ list(held.values())
    if data.offset is not None:
        offset += data.offset
    design[:, list(held)] = 0.0
    intercept = bool(data.family.n_thresholds) or (data.intercept and 0 not in held)
    return make_dataset(design[:, 1:], data.y, data.family, data.weights, offset, intercept)


def _check_size(data: Dataset) -> None:
    if data.family.n_classes > MOST_CLASSES:
        raise InputError(
            f"A mixed model takes at most {MOST_CLASSES} ordered classes, and this outcome has "
            f"{data.family.n_classes:,}. Merge neighbouring classes."
        )
    if data.n_rows * data.n_columns > MOST_CELLS:
        raise InputError(
            f"A mixed model takes at most {MOST_CELLS:,} rows times fixed columns, and this has "
            f"{data.n_rows:,} times {data.n_columns:,}. Make a large factor a random term."
        )


def _check_approximation(top: MixedPoint, weight: float) -> None:
    if sum(each.total_score_variance() for each in top.parts) > _MOST_SCORE_VARIANCE * weight:
        raise ConvergenceError(
            "Too few groups have different outcomes within them for Laplace's approximation, "
            "which would give a variance that is far too large. Keep a single random intercept, "
            "which is integrated exactly."
        )


def _first_points(quadrature: int | str, n_effects: int) -> int:
    if quadrature == "auto":
        return POINTS[0] if n_effects == 1 else 1
    whole = isinstance(quadrature, Integral) and not isinstance(quadrature, bool)
    if not (whole and 1 <= int(quadrature) <= POINTS[-1]):
        raise InputError(
            f"quadrature must be 'auto' or a whole number from 1 to {POINTS[-1]}; "
            f"got {quadrature!r}."
        )
    if int(quadrature) > 1 and n_effects > 1:
        raise InputError(
            f"quadrature={quadrature} needs a single random effect, such as (1 | group), and this "
            f"model has {n_effects}. Leave it out to use Laplace's approximation."
        )
    return int(quadrature)
