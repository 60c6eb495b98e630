"""Binary mixed models by maximum likelihood: normal random effects, nested or crossed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
from scipy.linalg import null_space

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset, make_dataset, part
from berkson.engine.families import Binary
from berkson.engine.threads import parallel_map, thread_budget
from berkson.errors import InputError
from berkson.inference.basis import Rows, design_gram, inverse_root
from berkson.inference.grouped.mixed_likelihood import GroupedRows
from berkson.inference.grouped.mixed_records import MixedFit, RandomTerm
from berkson.inference.grouped.mixed_search import POINTS, Search, evaluate
from berkson.inference.grouped.mixed_structure import Structure
from berkson.inference.grouped.mixed_variances import describe_terms, starting_entries
from berkson.inference.maximum import FAR, find_maximum, loss_at

MOST_CELLS = 250_000_000  # of the fixed design, which is held dense: 2 GB


def fit_mixed(
    data: Dataset,
    effects: Sequence[RandomTerm],
    quadrature: int | str = "auto",
    *,
    start: MixedFit | None = None,
    held: Mapping[int, float] | None = None,
) -> MixedFit:
    """`start` is a fit of the same model to any rows. `held` fixes coefficients, by position."""
    _check_data(data)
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
            return GroupedRows(
                data.family,
                fixed.transform.T @ design.take(rows, axis=0).T,
                data.y[rows].astype(np.float64),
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
        search = Search(first, adaptive=points > 1 and quadrature == "auto")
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

    transform: Array  # from the parameters to the centred coefficients
    ordinary: Array  # the parameters with no random effect

    def __init__(self, data: Dataset) -> None:
        self.data, self.separation, self.separated = data, None, None
        self.aliased = np.arange(data.n_columns) > 0
        if not data.intercept and not design_gram(data).diagonal()[1:].any():
            self.transform, self.ordinary = np.zeros((data.n_columns, 0)), np.zeros(0)
            self.loglik, self.n_parameters = -loss_at(data, np.zeros((1, data.n_columns))), 0
            return
        maximum = find_maximum(data, "ml")
        basis, self.loglik, self.separation = maximum.basis, maximum.loglik, maximum.separation
        self.aliased &= ~basis.columns
        self.n_parameters, free = basis.size, np.eye(basis.size)
        if (cone := maximum.cone) is not None:
            if cone.complete:
                raise InputError(
                    "The predictors separate the classes completely, which leaves nothing for "
                    "random effects to explain. Fit the model without them to see which do."
                )
            # Rows that are certain in the limit are so whatever their groups' effects.
            free, direction = null_space(cone.span.T), (cone.span @ cone.inside)[None]
            moves = data.map(lambda chunk: Rows(chunk, basis.transform).times(direction)[0])
            self.separated = np.abs(np.concatenate(moves)) > 0.5
        # A unit of each parameter then moves a typical score by about 1.
        information = free.T @ maximum.information @ free * (5 / data.total_weight)
        self.transform = basis.transform @ free @ (root := inverse_root(information))
        self.ordinary = np.linalg.solve(root, free.T @ maximum.theta)

    def whitened(self, centred: Array) -> Array:
        rows = self.transform.any(axis=1)
        if rows.sum() > self.transform.shape[1] or self.separation is not None:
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
    intercept = data.intercept and 0 not in held
    return make_dataset(design[:, 1:], data.y, data.family, data.weights, offset, intercept)


def _check_data(data: Dataset) -> None:
    if not isinstance(data.family, Binary):
        raise InputError(
            "Random effects need an outcome with two classes, or events out of trials. For more "
            "classes, drop the random terms and pass cluster=."
        )
    if not data.in_memory:
        raise InputError("A mixed model needs its rows in memory. Allow more, or fit fewer groups.")
    if data.n_rows * data.n_columns > MOST_CELLS:
        raise InputError(
            f"A mixed model takes at most {MOST_CELLS:,} rows times fixed columns, and this has "
            f"{data.n_rows:,} times {data.n_columns:,}. Make a large factor a random term."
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
