"""The random terms' covariances: where their search starts, and what is reported of them."""

from collections.abc import Sequence

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.threads import parallel_map
from berkson.inference.grouped.mixed_records import MixedFit, RandomTerm, TermFit
from berkson.inference.grouped.mixed_rows import GroupedRows
from berkson.inference.grouped.mixed_search import MixedPoint, Search
from berkson.inference.grouped.mixed_structure import Structure, WhitenedTerm

_ZERO = 1e-3  # standard errors within which an entry of a covariance's root is 0


def starting_entries(
    structure: Structure, parts: list[GroupedRows], ordinary: Array, start: MixedFit | None
) -> tuple[Array, float]:
    """The roots' entries, and how much larger than the `ordinary` coefficients theirs will be.

    Each variance is a moment estimate from the groups' sums of the ordinary fit's residuals.
    """

    def group_sums(rows: GroupedRows) -> list[Array]:
        slopes, thresholds = np.split(ordinary, [len(rows.design)])
        scores = slopes @ rows.design + (0.0 if rows.offset is None else rows.offset)
        with np.errstate(over="ignore"):
            residuals, curvature = rows.with_thresholds(thresholds).derivatives(scores)
        by_effect = zip(rows.pattern.effects, rows.columns, strict=True)
        return [np.array([g.sum(residuals, z), g.sum(curvature, z * z)]) for g, z in by_effect]

    variances, least = [], []
    for sums in zip(*parallel_map(group_sums, parts), strict=True):
        (residuals, information), variance = np.hstack(sums), 0.3
        for _ in range(4):  # Fisher's scoring
            weights = (1 + variance * information) ** -2.0
            excess = weights @ (residuals**2 - information)
            variance = min(max(excess / (weights @ information**2 + 1e-300), 0.0), 3.0)
        variances.append(variance)
        least.append(0.2 / (information.mean() + 2))  # clear of 0, where every slope vanishes
    # Averaging over groups flattens the logistic curve by this much (Zeger et al., 1988).
    inflation = float(np.sqrt(1 + 0.35 * min(sum(variances), 4.0)))
    entries = []
    for number, term in enumerate(structure.terms):
        own = slice(structure.first[term], structure.first[term] + len(term.columns))
        covariance = np.diag(variances[own]) * inflation**2
        if start is not None:
            back = np.linalg.inv(term.transform)
            covariance = back @ start.terms[number].covariance @ back.T
        sizes, turn = np.linalg.eigh(covariance)
        root = np.linalg.cholesky(turn * np.maximum(sizes, min(least[own])) @ turn.T)
        entries += [root[entry] for entry in term.entries]
    return np.array(entries), inflation


def describe_terms(
    effects: Sequence[RandomTerm], structure: Structure, chunks: list[Array], search: Search
) -> tuple[TermFit, ...]:
    top, count = search.top, len(structure.entries)
    entries, errors = top.parameters[-count:], search.root[-count:]
    vanishing = np.abs(entries) < _ZERO * np.minimum(np.linalg.norm(errors, axis=1), 1.0)
    # A column of a root is 0 as a whole, or not at all.
    columns = np.array([j for _, j in structure.entries])
    vanishing = ~np.isin(columns, columns[~vanishing])
    entries = np.where(vanishing, 0.0, entries)
    # How much the groups say about a variance of 0 shows only just off the boundary.
    nudge = 1e-4 * (vanishing & [i == j for i, j in structure.entries])
    probe = top
    if nudge.any():
        probe = top.moved(np.append(top.parameters[:-count], entries + nudge) - top.parameters, 1)
    weight = sum(p.rows.weighted(np.ones(len(p.rows.y))).sum() for p in top.parts)

    fits, first = [], 0
    for effect, term in zip(effects, structure.terms, strict=True):
        own, size = slice(first, first := first + len(term.entries)), len(term.columns)
        units = np.zeros((len(term.entries), size, size))  # the root's slope in each entry
        for unit, (i, j) in zip(units, term.entries, strict=True):
            unit[:, j] = term.transform[:, i]
        root, nudged = (np.tensordot(each[own], units, 1) for each in (entries, entries + nudge))
        slopes = units @ root.T
        variance_root = np.einsum("eij,er->ijr", slopes + slopes.swapaxes(1, 2), errors[own])
        sd, singular = np.linalg.norm(root, axis=1), bool(vanishing[own].any())
        correlation, correlation_se = _correlations(root, variance_root)

        labels, modes, spreads = _conditional(term, structure, chunks, probe)
        is_tied = singular and len(units) > size  # by a correlation of 1 or -1
        sampling_variance, se_at_zero = _sampling_variances(nudged, spreads, is_tied)
        all_modes = np.zeros((effect.n_groups, size))
        mode_errors = np.tile(sd, (effect.n_groups, 1))
        all_modes[labels] = modes.T @ root.T
        mode_errors[labels] = np.sqrt(np.einsum("ia,abg,ib->gi", root, spreads, root))
        variance_se = np.linalg.norm(variance_root.diagonal(), axis=0)
        parents = structure.parents[term.factor]
        fits.append(
            TermFit(
                sd=sd,
                correlation=correlation,
                singular=singular,
                variance_se=np.maximum(variance_se, se_at_zero * (singular | (sd == 0))),
                sampling_variance=sampling_variance,
                correlation_se=correlation_se + (np.nan if singular else 0.0),
                variance_root=variance_root,
                modes=all_modes,
                mode_errors=mode_errors,
                n_groups=term.factor.count,
                rows_per_group=float(weight / term.factor.count),
                nested_in=tuple(i for i, t in enumerate(structure.terms) if t.factor in parents),
            )
        )
    return tuple(fits)


def _correlations(root: Array, variance_root: Array) -> tuple[Array, Array]:
    """The correlations, and the errors of their Fisher's z by the delta method."""
    variances = np.sum(root**2, axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = np.sqrt(np.outer(variances, variances))
        correlation = root @ root.T / scale
        correlation = np.where(np.abs(correlation) > 1 - 1e-14, np.sign(correlation), correlation)
        relative = variance_root.diagonal().T / (2 * variances[:, None])
        moves = variance_root / scale[..., None]
        moves -= correlation[..., None] * (relative + relative[:, None])
        errors = np.linalg.norm(moves, axis=2) / (1 - correlation**2)
    np.fill_diagonal(errors, 0.0)
    return correlation, errors


def _conditional(
    term: WhitenedTerm, structure: Structure, chunks: list[Array], point: MixedPoint
) -> tuple[Array, Array, Array]:
    """The groups' codes, their standardised modes (k, groups), and those modes' covariances."""
    own = range(structure.first[term], structure.first[term] + len(term.columns))
    labels, modes, spreads = [], [], []
    for chunk, part in zip(chunks, point.parts, strict=True):
        pattern = part.rows.pattern
        labels.append(term.labels[term.factor.codes[chunk[pattern.effects[own[0]].members]]])
        modes.append([part.modes[pattern.spans[i]] for i in own])
        spreads.append([[part.inverse[min(i, j), max(i, j)] for j in own] for i in own])
    return np.concatenate(labels), np.concatenate(modes, axis=-1), np.concatenate(spreads, axis=-1)


def _sampling_variances(root: Array, spreads: Array, is_tied: bool) -> tuple[Array, Array]:
    """A typical group's sampling variance, and a variance's error from its expected information.

    Equal groups with that sampling variance would give the likelihood the same skewness.
    """
    variances = np.sum(root**2, axis=1)
    identity = np.eye(len(root))
    if is_tied:
        # The modes' own spreads would let an effect borrow all its precision from one that it is
        # perfectly correlated with, so invert each group's information, kept clear of singular.
        information = np.linalg.inv(spreads.T) - identity
        sampling = np.linalg.inv(information * (1 + 1e-4 * identity) + 1e-30 * identity)
        own = np.abs(np.einsum("ia,gab,ib->gi", root, sampling, root))
        reliabilities = variances / (variances + own)
    else:
        explained = identity[..., None] - spreads
        reliabilities = np.einsum("ia,abg,ib->gi", root, explained, root) / variances
    squares, cubes = (np.sum(np.maximum(reliabilities, 1e-30) ** n, axis=0) for n in (2, 3))
    return variances * (squares / cubes - 1), variances * np.sqrt(2 / squares)
