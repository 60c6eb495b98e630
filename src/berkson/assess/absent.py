"""Scores for the levels and cells that a resample lacks, whichever level is the reference."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.matrix.coded import CodedMatrix
from berkson.inference.maximum import Maximum
from berkson.inference.relations import null_space_of
from berkson.model.estimation import Estimation
from berkson.model.linear import linear_scores
from berkson.tables.recipe.design import Design
from berkson.tables.sample import Sample


def absent_level_shifts(sample: Sample, rows: Array, found: Estimation) -> Array | float:
    """What to add to the (K, rows) linear predictor of a fit to some `rows` of the sample."""
    design, coef = sample.design, found.scoring_coef[:, : 1 + sample.design.n_columns]
    if not isinstance(sample.X, CodedMatrix) or not sample.X.terms:
        return 0.0
    factors = {feature.label for feature in design.features if feature.reference is not None}
    has_cells = any(len(factors.intersection(term.features)) > 1 for term in design.terms)
    if has_cells and isinstance(found.details, Maximum):
        space = null_space_of(found.details.basis)
        return 0.0 if space is None else _flattest(sample, coef, space.relations)
    return average_levels(sample.X, coef, rows)


def average_levels(X: CodedMatrix, coef: Array, rows: Array) -> Array | float:
    """An absent level's effect is the mean of the others', as an unseen level's is in `predict`."""
    shifts: Array | float = 0.0
    for term in X.terms:
        is_present = np.zeros(term.n_columns + 1, dtype=bool)  # the reference, code -1, is last
        is_present[term.codes[rows]] = True
        if is_present[term.codes].all():
            continue
        effects = np.pad(coef[:, 1 + term.first_column :][:, : term.n_columns], ((0, 0), (0, 1)))
        moves = (effects[:, is_present].mean(axis=1, keepdims=True) - effects) * ~is_present
        shifts = shifts + moves[:, term.codes] * (1.0 if term.values is None else term.values)
    return shifts


def _flattest(sample: Sample, coef: Array, relations: Array) -> Array:
    """Of the equally good fits, that in which each set of interacting terms varies least.

    An empty cell then gets its set's mean effect. A set spans the same space under any coding.
    """
    normal, target = np.zeros((len(relations),) * 2), np.zeros((len(relations), len(coef)))
    for columns in _interacting_columns(sample.design):
        if relations[:, columns].any():
            moves = linear_scores(sample.X, relations * columns)
            moves -= np.average(moves, axis=1, weights=sample.case_weights, keepdims=True)
            weighted = moves if sample.case_weights is None else moves * sample.case_weights
            normal += weighted @ moves.T
            target -= weighted @ linear_scores(sample.X, coef * columns).T
    return linear_scores(sample.X, np.linalg.lstsq(normal, target)[0].T @ relations)


def _interacting_columns(design: Design) -> list[Array]:
    """Masks of the 1 + p columns, one for each set of terms that are linked by their features."""
    sets: list[tuple[set[str], Array]] = []
    for term in design.terms:
        features, columns = set(term.features), np.zeros(1 + design.n_columns, dtype=bool)
        columns[1:][design.term_columns[term.label]] = True
        linked = [each for each in sets if each[0] & features]
        sets = [each for each in sets if not each[0] & features]
        for their_features, their_columns in linked:
            features, columns = features | their_features, columns | their_columns
        sets.append((features, columns))
    return [columns for _, columns in sets]
