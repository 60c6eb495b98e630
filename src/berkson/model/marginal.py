"""Average marginal effects: each variable's on the probability, through all of its terms."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset, make_dataset
from berkson.engine.families import Family
from berkson.engine.families.binary import binary_family
from berkson.engine.threads import thread_budget
from berkson.errors import InputError
from berkson.inference.contrasts import Contrast, contrast
from berkson.inference.effects import mean_probabilities, mean_slope, mean_slopes
from berkson.inference.grouped.mixed_records import normal_rule
from berkson.inference.relations import null_space_of
from berkson.inference.tails import check_level
from berkson.model import steps
from berkson.model.fitted import Fitted
from berkson.model.imputation.multiple import completed_fits
from berkson.model.linear import linear_scores
from berkson.model.training import require_finite, require_ungrouped, revisit
from berkson.progress import track
from berkson.tables.formula.expression import Call, columns_in, evaluate
from berkson.tables.formula.terms import quote_name
from berkson.tables.recipe.design import Feature
from berkson.tables.sample import Sample

_IMPOSSIBLE = "Some row would need a value for which the formula has no result."


class Average(NamedTuple):
    label: str
    kind: str
    sums: Array  # (K, 1 + parameters): for every class, the value and then its gradient
    reason: str = ""  # why it does not exist


Ask = Callable[["Averager"], Iterable[Average]]


def marginal_effects(model: Fitted, data: Any, level: float, discrete: bool) -> Any:
    require_averages(model, "Marginal effects")
    if not model.nobs:
        raise InputError("A published model has no training rows. Use adjusted_risks or contrast.")
    check_level(level)
    ask = partial(Averager.effects, discrete=discrete)
    by_table = [averaged(model, *each, ask) for each in completed_fits(model, data)]
    effects = by_table[0]
    if len({tuple(effect[:2] for effect in own) for own in by_table}) > 1:
        raise InputError("The imputed tables differ in which effects exist, so none are pooled.")
    prefixes = [""] if model.positive is not None else [f"{c}:" for c in model.outcome.classes]
    rows = [(k, effect) for k in range(len(prefixes)) for effect in effects]
    sums = [effect.sums[k] for own in by_table for k in range(len(prefixes)) for effect in own]
    width = 1 + model.estimates.size + (model.groups is not None)
    tables = np.reshape(sums, (len(by_table), len(rows), width))
    found, reasons = judged(with_null_space(model, data), tables, level)
    reasons = [effect.reason or reason for (_, effect), reason in zip(rows, reasons, strict=True)]
    columns = {"effect": found.value, "se": found.se, "z": found.statistic, "p": found.p}
    columns |= {"lower": found.limits[0], "upper": found.limits[1]}
    texts = {"kind": [effect.kind for _, effect in rows], "reason": reasons}
    index = pd.Index([prefixes[k] + effect.label for k, effect in rows], name="term")
    return pd.DataFrame({**columns, **texts}, index, copy=False)


def require_averages(model: Fitted, purpose: str) -> None:
    if model.is_within_groups:
        require_ungrouped(model, purpose)
    if model.outcome.ordered or any(term.terms for term in model.group_terms):
        require_ungrouped(model, f"With ordered classes or random slopes, {purpose.lower()}")
    require_finite(model, purpose)
    if model.design.sparse_columns:
        raise InputError(f"{purpose} need named columns, which a LIBSVM file does not have.")
    if not model.has_joint_covariance:
        raise InputError(
            f"{purpose} are on each class, and {model.outcome.n_classes:,} are too many. "
            "Merge neighbouring classes, or compare predictions of the mean or above a value."
        )


def with_null_space(model: Fitted, data: Any) -> Fitted:
    """A file in format 1 names aliased columns but not their relations, which the rows give."""
    if not model.aliased or model.null_space is not None:
        return model
    basis = revisit(model, data, "Averages of a model with aliased columns")[1].basis
    return replace(model, null_space=null_space_of(basis))


def averaged(model: Fitted, sample: Sample, coef: Array, ask: Ask) -> list[Average]:
    """What `ask` wants, for every class of any kind of model."""
    sample = sample.in_population()
    with thread_budget(), np.errstate(invalid="ignore"):
        if model.groups is not None:
            return _population_effects(model, sample, ask)
        if model.outcome.ordered:
            return list(_ordinal_effects(model, sample, coef, ask))
        return list(ask(Averager(sample, model.family, coef)))


def judged(model: Fitted, tables: Array, level: float) -> tuple[Contrast, list[str]]:
    """The delta method on `Average.sums` (imputed tables, count, ...), and reasons for blanks."""
    table, size = tables.mean(axis=0), model.estimates.size
    found = contrast(model.inference, table[:, 0], table[:, 1 : 1 + size], level)
    se, df = found.se, found.df
    if model.groups is not None:
        terms = (factor.random for factor in model.groups.factors if factor.random)
        root = np.r_[model.covariance_root, [sum(term.variance_root[0, 0] for term in terms)]]
        se = np.linalg.norm(table[:, 1:] @ root, axis=1)
    elif model.rubin is not None and len(tables) > 1:
        se, df = model.rubin.of_tables(tables[..., 0], tables[..., 1:])
    found = replace(found, se=np.where(np.isnan(found.se), np.nan, se), df=df)
    return found, np.where(np.isnan(table[:, 0]), _IMPOSSIBLE, found.reasons).tolist()


def _population_effects(model: Fitted, sample: Sample, ask: Ask) -> list[Average]:
    """Averaged over the random intercepts too. Each gradient ends with that in their variance."""
    assert model.groups is not None
    terms = [factor.random for factor in model.groups.factors if factor.random]
    sd = float(np.linalg.norm([term.sd[0] for term in terms]))
    nodes, weights = normal_rule(sd)
    offset = np.zeros(len(sample.y)) if sample.offset is None else sample.offset
    moved = (replace(sample, offset=offset + sd * node) for node in nodes)
    by_node = [list(ask(Averager(s, model.family, model.scoring_coef))) for s in moved]
    sums = np.array([[effect.sums[0] for effect in effects] for effects in by_node])
    sums = sums.reshape(len(nodes), -1, 1 + model.n_columns)
    # By Stein's lemma, from the derivative in the intercept.
    by_variance = (weights * nodes) @ sums[:, :, 1] / (2 * sd or 1.0)
    means = np.column_stack([np.tensordot(weights, sums, 1), by_variance])
    return [e._replace(sums=mean[None]) for e, mean in zip(by_node[0], means, strict=True)]


def _ordinal_effects(model: Fitted, sample: Sample, coef: Array, ask: Ask) -> Iterator[Average]:
    """A class's effect is the difference of those on its two limits, each a binary model."""
    slopes, thresholds = np.split(coef[0], [model.n_columns])
    offset = None if sample.offset is None else -sample.offset
    sample = replace(sample, y=np.zeros(len(sample.y)), offset=offset)
    family, width = binary_family(model.family.link), model.n_columns
    by_threshold = [
        list(ask(Averager(sample, family, np.r_[threshold, -slopes[1:]][None])))
        for threshold in thresholds
    ]
    for effects in zip(*by_threshold, strict=True):
        sums = np.vstack([effect.sums for effect in effects])
        cumulative = np.zeros((len(sums) + 2, 1 + model.estimates.size))
        cumulative[1:-1, 0], cumulative[1:-1, 2 : 1 + width] = sums[:, 0], -sums[:, 2:]
        cumulative[1:-1, 1 + width :] = np.diag(sums[:, 1])
        cumulative[-1, 0] = effects[0].kind == "risk"  # risks sum to 1, and their changes to 0
        yield effects[0]._replace(sums=np.diff(cumulative, axis=0))


class Averager:
    """Averages over the rows of one sample, with a variable changed."""

    def __init__(self, sample: Sample, family: Family, coef: Array) -> None:
        self.sample, self.design, self.coef = sample, sample.design, coef
        self.observed = sample.dataset(family)
        self.terms_of: dict[str, list[str]] = defaultdict(list)
        for term, names in self.design.term_variables.items():
            for name in names:
                self.terms_of[name].append(term)

    def effects(self, discrete: bool) -> Iterator[Average]:
        design, terms_of = self.design, self.terms_of
        stops = {
            name: np.arange(len(variable.levels)) if variable.levels else np.array([0.0, 1.0])
            for name, variable in design.variables.items()
            if variable.levels or (variable.kind == "binary" and discrete)
        }
        numbers = [name for name in design.variables if name not in stops]
        # A variable in no interaction gives its columns one value, or one slope, in all the rows.
        # All such variables share their passes over the observed matrix.
        means = self._means_alone({name: stops[name] for name in stops if self._is_alone(name)})
        linear = [name for name in numbers if terms_of[name] == [name]]
        columns = np.array([1 + design.term_columns[name][0] for name in linear], dtype=np.intp)
        slopes = dict(zip(linear, mean_slopes(self.observed, self.coef, columns), strict=True))
        for name in track(design.variables, "Marginal effects"):
            if name in slopes:
                yield Average(name, "slope", slopes[name])
            elif name in stops:
                yield from self._of_levels(name, means.get(name))
            elif banded := steps.only_bands(design, name):
                yield from self._of_bands(name, banded)
            elif design.variables[name].has_indicator:
                recorded = self._where_recorded(name)
                yield from recorded._of_number(name, numbers)
                gaps = recorded._mean(recorded.sample.with_value(name, np.nan))
                label = f"missing({quote_name(name)})"
                yield Average(label, "change", gaps - recorded._mean(recorded.sample.X))
            else:
                yield from self._of_number(name, numbers)

    def risks(self, name: str, values: list[Any]) -> Iterator[Average]:
        """The mean risks, had every row had each of these values in turn."""
        if self._is_alone(name):
            means = self._means_alone({name: self.design.variables[name].encode(values)})[name]
        else:
            means = np.array([self._mean(self.sample.with_value(name, v)) for v in values])
        return (Average(name, "risk", mean) for mean in means)

    def _is_alone(self, name: str) -> bool:
        return all(self.design.term_variables[term] == (name,) for term in self.terms_of[name])

    def _of_levels(self, name: str, means: Array | None) -> Iterator[Average]:
        variable = self.design.variables[name]
        levels = variable.levels or (0.0, 1.0)
        if means is None:
            means = np.array([self._mean(self.sample.with_value(name, v)) for v in levels])
        reference = variable.levels.index(variable.reference) if variable.levels else 0
        for code, level in enumerate(levels):
            if code != reference:
                label = f"{name}[T.{level}]" if variable.levels else name
                yield Average(label, "change", means[code] - means[reference])

    def _of_bands(self, name: str, feature: Feature) -> Iterator[Average]:
        """As a factor's. Any row of a band gives a value that stands for it."""
        with np.errstate(all="ignore"):
            bands = evaluate(feature.expression, self.design.operands(self.sample.values))
        examples = dict(zip(*np.unique(bands, return_index=True), strict=True))
        means = {
            level: self._mean(
                self.sample.with_value(name, self.sample.values[name][examples[band]])
            )
            for level, band in zip(feature.levels, feature.numbers, strict=True)
            if band in examples
        }
        for level in (level for level in feature.levels if level != feature.reference):
            label = f"{feature.label}[T.{level}]"
            if level in means and feature.reference in means:
                yield Average(label, "change", means[level] - means[feature.reference])
            else:
                yield self._absent(label, "change", "No row is in one of the two bands.")

    def _where_recorded(self, name: str) -> "Averager":
        """A gap has no slope, so only the rows with a value count."""
        sample, gaps = self.sample, np.isnan(self.sample.values[name])
        values = np.where(gaps, self.design.variables[name].typical, sample.values[name])
        recorded = replace(
            sample,
            X=sample.with_value(name, values),
            observed={**sample.observed, name: values},
            counts=~gaps * (1.0 if sample.counts is None else sample.counts),
        )
        return Averager(recorded, self.observed.family, self.coef)

    def _of_number(self, name: str, numbers: list[str]) -> Iterator[Average]:
        """Its slope between any steps, then the change across each of them."""
        sample, own_steps = self.sample, steps.steps_in(self.design, name)
        if vertical := steps.infinite_slope(self.design, sample.values, name):
            yield self._absent(name, "slope", f"The slope of {vertical} is infinite in some rows.")
        elif self._moves(derivative := sample.derivative(name)):
            slope = mean_slope(self.observed, self.coef, self._dataset(derivative, centre=False))
            yield Average(name, "slope", slope[0])
        elif not own_steps:
            yield self._absent(name, "slope", "Its columns have no slope in any row.")
        for step in own_steps:  # one such as x > z is crossed once, by its first number
            if name == next(each for each in columns_in(step.call) if each in numbers):
                yield from self._across(name, *step)

    def _across(self, name: str, label: str, step: Call) -> Iterator[Average]:
        sides = steps.sides(self.design, self.sample.values, name, step)
        if np.isnan(sides).any():
            yield self._absent(label, "change", f"No value of {name} takes some rows across it.")
            return
        low, high = (self.sample.with_value(name, side) for side in sides)
        # A random mix of the standardised columns jumps if any of them does. A hinge does not.
        means, spreads = self.observed.moments()
        scales = np.where(spreads > 0, spreads, np.abs(means) + 1.0)
        mix = np.r_[0.0, np.random.default_rng(0).uniform(1, 2, len(scales)) / scales][None]
        if not (np.abs(linear_scores(high, mix) - linear_scores(low, mix)) < 1e-4).all():
            yield Average(label, "change", self._mean(high) - self._mean(low))

    @staticmethod
    def _moves(derivative: Any) -> bool:
        return bool(derivative.numeric.any() or any(t.values.any() for t in derivative.terms))

    def _absent(self, label: str, kind: str, reason: str) -> Average:
        return Average(label, kind, np.full((len(self.coef), 1 + self.coef.size), np.nan), reason)

    def _dataset(self, X: Any, centre: bool = True) -> Dataset:
        sample = self.sample
        family = self.observed.family
        return make_dataset(X, sample.y, family, sample.case_weights, sample.offset, centre=centre)

    def _mean(self, X: Any) -> Array:
        nothing = np.zeros((1, self.observed.n_columns), dtype=bool)
        mean: Array = mean_probabilities(self._dataset(X), self.coef, nothing, nothing)[0]
        return mean

    def _means_alone(self, variables: dict[str, Array]) -> dict[str, Array]:
        """The mean probabilities at each of these codes of variables that are in no interaction."""
        count = sum(map(len, variables.values()))
        if not count:
            return {}
        values = {name: column[:1].repeat(count) for name, column in self.sample.values.items()}
        held, places, first = np.zeros((count, self.observed.n_columns), dtype=bool), {}, 0
        for name, codes in variables.items():
            places[name] = slice(first, first := first + len(codes))
            values[name][places[name]] = codes
            for term in self.terms_of[name]:
                span = self.design.term_columns[term]
                held[places[name], 1 + span.start : 1 + span.stop] = True
        rows = np.column_stack([np.ones(count), self.design.matrix_or_nan(values, count).toarray()])
        means = mean_probabilities(self.observed, self.coef, held, rows)
        return {name: means[place] for name, place in places.items()}
