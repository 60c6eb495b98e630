"""Substantive-model-compatible chained equations (SMC-FCS; Bartlett and others, 2015).

A gap in x is drawn from p(x | the other predictors) times p(outcome | all of them). The second
factor is the user's own model, so the draws agree with its interactions and splines.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.families import Cumulative, Family, family_for
from berkson.errors import InputError
from berkson.model.imputation.posterior import Noise, Posterior, draw_linear, prior_precision
from berkson.model.linear import linear_scores
from berkson.tables.recipe.design import Values
from berkson.tables.recipe.variables import Variable, gaps_in
from berkson.tables.sample import Sample

CANDIDATES = 2  # new values that compete with a number's present one in each sweep
MOST_PARAMETERS = 1000  # of any one regression, which is dense and is refitted in every sweep
MOST_CLASSES = 20  # an ordinal outcome with more is grouped, which keeps its slopes
_LAST_RESORT = -1e9  # a log weight


def completions(
    sample: Sample, family: Family, count: int, rng: np.random.Generator, memory: float = 0.1
) -> Iterator[Sample]:
    """`count` completed copies of a sample that has no counts.

    Sweeps forget at about the rate of the share of incomplete rows, in the outcome's worst class.
    Enough of them lie between two copies to leave a correlation of `memory`.
    """
    chain = _Chain(sample, family, rng)
    classes = chain.y.round().astype(np.intp)
    shares = np.bincount(classes, chain.incomplete) / (np.bincount(classes) + 5)  # a few say little
    spacing = int(np.ceil(np.log(memory) / np.log(np.clip(shares.max(), 0.35, 0.9))))
    for sweep in range(2 + 2 * spacing):
        chain.sweep(is_start=sweep < 2)
    for _ in range(count):
        for _ in range(spacing):
            chain.sweep()
        values = {name: column.copy() for name, column in chain.values.items()}
        yield replace(sample, observed=values, X=sample.design.matrix(values, len(sample.y))[0])


class _Chain:
    """The present values, and as `columns` the intercept, the design and other predictors."""

    def __init__(self, sample: Sample, family: Family, rng: np.random.Generator) -> None:
        design, n_rows = sample.design, len(sample.y)
        self.design, self.rng, self.values = design, rng, dict(design.filled(sample.observed))
        gaps = {name: gaps_in(column) for name, column in sample.observed.items()}
        self.incomplete = np.any(list(gaps.values()), axis=0)
        imputed = [design.variables[name] for name, own in gaps.items() if own.any()]
        self.y, self.family = _grouped(sample.y, family)
        self.width = 1 + design.n_columns
        _check_size("the outcome", self.family.n_scores * self.width)
        self.weights = np.ones(n_rows) if sample.weights is None else sample.weights
        self.trials = np.ones(n_rows) if sample.trials is None else sample.trials
        self.offset = np.zeros(n_rows) if sample.offset is None else _centred(sample.offset)
        rows_apart = None if sample.weights is None else np.arange(n_rows)
        self.noise = Noise(rng, rows_apart if sample.clusters is None else sample.clusters)

        # A variable that is only in interactions must still predict the others.
        alone = set(design.term_variables.values())
        self.hidden = [v for v in design.predictors if (v.name,) not in alone]
        self.sources: list[tuple[str, ...]] = [()]  # the variables behind each column
        for term, span in design.term_columns.items():
            self.sources += [design.term_variables[term]] * len(span)
        self.sources += [(v.name,) for v in self.hidden for _ in v.levels or [0]]
        fixed = [] if sample.offset is None else [self.offset]
        if sample.clusters is not None:
            fixed += [_of_cluster(v, sample.observed[v.name], sample.clusters) for v in imputed]
            y = self.y[None] if family.n_scores == 1 else np.eye(family.n_classes)[self.y].T
            fixed.append(_mates_mean(y, np.ones(n_rows, dtype=bool), sample.clusters))
        raw = np.vstack([self._raw(self.values), *fixed])
        self.is_indicator = ((raw == 0) | (raw == 1)).all(axis=1) & (np.arange(len(raw)) > 0)
        self.means, spreads = raw.mean(axis=1) * (np.arange(len(raw)) > 0), raw.std(axis=1)
        self.scales = np.where(self.is_indicator | (np.ptp(raw, axis=1) == 0), 1.0, spreads)
        self.columns = (raw - self.means[:, None]) / self.scales[:, None]
        # Without the cluster-mates, the outcome's model would blur the clusters, and shrink errors.
        first_mates = len(self.sources) + (sample.offset is not None)
        self.of_outcome = np.r_[: self.width, first_mates : len(raw)]
        prior = prior_precision(self.is_indicator[self.of_outcome], n_rows)
        self.outcome = Posterior(self.family, prior, self.noise)
        self.models = [
            (_Number if v.kind == "number" else _Category)(self, v, gaps[v.name]) for v in imputed
        ]

    def sweep(self, is_start: bool = False) -> None:
        """At the start only observed values are believed, and the outcome is not consulted."""
        coef = None if is_start else self._outcome_coef()
        for model in self.models:
            rows, name = model.rows, model.name
            candidates, log_weights = model.candidates(is_start)
            own = {each: column[rows] for each, column in self.values.items()}
            log_weights = log_weights + self._log_likelihoods(coef, own, model, candidates)
            chosen = model.choose(np.exp(log_weights - log_weights.max(axis=0)))
            self.values[name][rows] = own[name] = candidates[chosen, np.arange(len(rows))]
            raw = self._raw(own)
            moved = slice(len(raw))
            self.columns[moved, rows] = (raw - self.means[moved, None]) / self.scales[moved, None]

    def _outcome_coef(self) -> Array:
        """A draw, in the design's own units. What else is in the scores is kept as `rest`."""
        own, columns = slice(self.width), self.columns[self.of_outcome]
        coef = self.outcome.draw(columns, self.y, self.weights * self.trials, self.offset)
        mates = slice(self.width, len(columns))
        self.rest = coef[:, mates] @ columns[mates] + self.offset
        coef = np.delete(coef, mates, axis=1)
        coef[:, own] /= self.scales[own]
        coef[:, 0] -= coef[:, own] @ self.means[own]
        return coef

    def _log_likelihoods(
        self, coef: Array | None, own: Values, model: "_Covariate", candidates: Array
    ) -> Array:
        """(candidates, gaps); -inf where the formula has no value, as for log(x - z) it may not."""
        rows, copies = model.rows, len(candidates)
        values = {name: np.tile(column, copies) for name, column in own.items()}
        X, unusable = self.design.matrix(values | {model.name: candidates.ravel()}, candidates.size)
        found = np.zeros(candidates.size)
        if coef is not None:
            y, offset = np.tile(self.y[rows], copies), np.tile(self.rest[:, rows], copies)
            with np.errstate(all="ignore"):
                linear = linear_scores(X, coef[:, : self.width]) + offset
                losses = self.family.terms(self.family.scores(linear, coef, y), y)[0]
            found = np.fmax(-losses, _LAST_RESORT)
        for bad in unusable.values():
            found[bad] = -np.inf
        return np.asarray(found.reshape(candidates.shape) * self.trials[rows])

    def _raw(self, values: Values) -> Array:
        n_rows = len(next(iter(values.values())))
        X = self.design.matrix(values, n_rows)[0].toarray().T
        return np.vstack([np.ones(n_rows), X, *(_plain(v, values[v.name]) for v in self.hidden)])


class _Covariate:
    """The model of one variable, given the columns that do not involve it."""

    def __init__(self, chain: _Chain, variable: Variable, gaps: Array) -> None:
        self.chain, self.name, self.rows = chain, variable.name, np.flatnonzero(gaps)
        self.seen_weights = chain.weights * ~gaps
        self.support = np.unique(chain.values[self.name][~gaps])
        self.others = np.ones(len(chain.columns), dtype=bool)
        self.others[: len(chain.sources)] = [self.name not in each for each in chain.sources]
        self.prior = prior_precision(chain.is_indicator[self.others], len(gaps))
        if (seen := len(gaps) - len(self.rows)) < len(self.prior) + 2:
            raise InputError(
                f"Column {self.name!r} has a value in only {seen:,} of the rows, too few to impute "
                f"it from {len(self.prior) - 1:,} other columns. Leave it out, or use fewer terms."
            )

    def candidates(self, is_start: bool) -> tuple[Array, Array]:
        """(candidates, gaps) values, and their log weights before the outcome is consulted."""
        raise NotImplementedError

    def choose(self, weights: Array) -> Array:
        """For each gap, a candidate drawn by its weight."""
        sums = np.array(list(accumulate(weights)))
        return np.asarray((sums < self.chain.rng.random(len(self.rows)) * sums[-1]).sum(axis=0))


class _Category(_Covariate):
    """Every observed level, with its probability under a multinomial logit."""

    def __init__(self, chain: _Chain, variable: Variable, gaps: Array) -> None:
        super().__init__(chain, variable, gaps)
        _check_size(f"column {self.name!r}", (len(self.support) - 1) * len(self.prior))
        family = family_for(max(len(self.support), 2), "logit", False)
        self.posterior = Posterior(family, self.prior, chain.noise)

    def candidates(self, is_start: bool) -> tuple[Array, Array]:
        chain, columns = self.chain, self.chain.columns[self.others]
        codes = self.support.searchsorted(chain.values[self.name])
        coef = self.posterior.draw(columns, codes, self.seen_weights if is_start else chain.weights)
        logs = self.posterior.family.log_probabilities(coef @ columns[:, self.rows])
        return self.support[:, None].repeat(len(self.rows), axis=1), logs[: len(self.support)]


class _Number(_Covariate):
    """Local residual draws (Schenker and Taylor, 1996), moved to the nearest observed value."""

    def __init__(self, chain: _Chain, variable: Variable, gaps: Array) -> None:
        super().__init__(chain, variable, gaps)
        values = chain.values[self.name]
        own = [j for j, each in enumerate(chain.sources) if each == (self.name,)]
        first_rows = np.flatnonzero(~gaps)[np.unique(values[~gaps], return_index=True)[1]]
        steps = np.diff(chain.columns[own[0], first_rows])
        # The regression is on the formula's scale, such as log(x), if that tells all values apart.
        self.column = own[0] if (steps > 0).all() or (steps < 0).all() else None
        self.centre, self.spread = values.mean(), values.std() or 1.0
        scale = self._target()[first_rows]
        self.support, scale = self.support[scale.argsort()], np.sort(scale)
        self.edges = (scale[1:] + scale[:-1]) / 2
        self._refuse_if_determined()

    def _target(self) -> Array:
        if self.column is None:
            return np.asarray((self.chain.values[self.name] - self.centre) / self.spread)
        return np.asarray(self.chain.columns[self.column])

    def candidates(self, is_start: bool) -> tuple[Array, Array]:
        chain, target, noise = self.chain, self._target(), self.chain.noise
        weights = self.seen_weights if is_start else None if noise.units is None else chain.weights
        fitted, means = draw_linear(chain.columns, self.others, target, weights, self.prior, noise)
        # Imputed rows lend residuals too: the observed ones alone are selected by the outcome.
        residuals = (target - fitted)[self._donors(fitted, weights)]
        drawn = self.support[self.edges.searchsorted(means[self.rows] + residuals)]
        log_weights = np.r_[np.zeros(CANDIDATES), _LAST_RESORT * is_start][:, None]
        return np.vstack([drawn, chain.values[self.name][self.rows]]), log_weights

    def choose(self, weights: Array) -> Array:
        """Multiple-try Metropolis against the present value, which is exact with few candidates."""
        chosen, total = super().choose(weights[:-1]), weights[:-1].sum(axis=0)
        reverse = total - weights[chosen, np.arange(len(chosen))] + weights[-1]
        return np.where(self.chain.rng.random(len(chosen)) * reverse < total, chosen, CANDIDATES)

    def _donors(self, fitted: Array, weights: Array | None) -> Array:
        """(candidates, gaps) rows with fitted values near each gap's, drawn by their weights."""
        rng, n_rows = self.chain.rng, len(fitted)
        order = (fitted + 1e-9 * rng.random(n_rows)).argsort()  # ties must not follow the rows
        ranks = np.empty(n_rows, dtype=np.intp)
        ranks[order] = np.arange(n_rows) if weights is None else (weights[order] > 0).cumsum()
        order = order if weights is None else order[weights[order] > 0]
        window = min(2 * int(len(order) ** 0.5) + 1, len(order))
        first = np.clip(ranks[self.rows] - window // 2, 0, len(order) - window)
        shares = rng.random((CANDIDATES, len(first)))
        if weights is None:
            return np.asarray(order[first + (shares * window).astype(np.intp)])
        sums = np.r_[0.0, weights[order].cumsum()]
        reached = sums[first] + shares * (sums[first + window] - sums[first])
        return np.asarray(order[sums[1:-1].searchsorted(reached)])

    def _refuse_if_determined(self) -> None:
        """Imputations would break an exact relation, and so invent a coefficient."""
        chain, complete = self.chain, ~self.chain.incomplete
        columns = chain.columns[: chain.width][self.others[: chain.width]][:, complete].T
        target = self._target()[complete]
        if len(target) > 2 * columns.shape[1] + 10 and np.ptp(target) > 0:
            residuals = target - columns @ np.linalg.lstsq(columns, target)[0]
            if residuals.std() < 1e-7 * target.std():
                raise InputError(
                    f"Column {self.name!r} has gaps, and in every complete row the other "
                    "predictors determine it exactly. Leave it out, or compute it from them."
                )


def _grouped(y: Array, family: Family) -> tuple[Array, Family]:
    if family.n_thresholds < MOST_CLASSES:
        return y, family
    shares = np.bincount(y).cumsum() - np.bincount(y)
    groups, y = np.unique((shares * MOST_CLASSES // len(y))[y], return_inverse=True)
    return (y, Cumulative(len(groups), family.link)) if len(groups) > 1 else (y, family)


def _plain(variable: Variable, values: Array) -> Array:
    """(columns, rows): the numbers themselves, or an indicator for each level."""
    return np.arange(len(variable.levels))[:, None] == values if variable.levels else values[None]


def _centred(values: Array) -> Array:
    return np.asarray(values - values.mean(axis=-1, keepdims=True))


def _of_cluster(variable: Variable, observed: Array, clusters: Array) -> Array:
    seen = ~gaps_in(observed)
    sizes = np.bincount(clusters, seen)
    distinct = np.unique(np.column_stack([clusters, observed])[seen], axis=0)
    is_shared = len(distinct) == np.count_nonzero(sizes) and len(np.unique(distinct[:, 1])) > 1
    if is_shared and np.count_nonzero(sizes > 1) >= 0.5 * len(distinct):
        raise InputError(
            f"Column {variable.name!r} has gaps, and one value within each cluster, so it cannot "
            "be imputed row by row. Fill it from its cluster, and drop any cluster that has none."
        )
    return _mates_mean(_plain(variable, observed), seen, clusters)


def _mates_mean(columns: Array, seen: Array, clusters: Array) -> Array:
    """The mean of what each row's cluster-mates have, shrunk, so that draws keep their likeness."""
    deviations, sizes = np.zeros(columns.shape), np.bincount(clusters, seen)
    deviations[:, seen] = _centred(columns[:, seen])
    sums = np.array([np.bincount(clusters, each)[clusters] for each in deviations])
    return np.asarray((sums - deviations) / (sizes[clusters] - seen + 1))


def _check_size(what: str, n_parameters: int) -> None:
    if n_parameters > MOST_PARAMETERS:
        raise InputError(
            f"Multiple imputation would model {what} with {n_parameters:,} parameters, and takes "
            f"at most {MOST_PARAMETERS:,}. Pool rare levels or use fewer terms."
        )
