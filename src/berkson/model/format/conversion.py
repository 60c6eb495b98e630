"""Between a fitted model and the file's records.

Arrays are converted here. Every other field of `Fitted`, at any depth, is copied by name, so a new
one needs only its line in the format's records.
"""

import math
from dataclasses import fields
from typing import Any

import msgspec
import numpy as np

from berkson import __version__
from berkson.errors import InputError
from berkson.inference.records import Separation
from berkson.model.fitted import Fitted
from berkson.model.format import NAME, VERSION, records
from berkson.model.format.covariance import covariance_from_file, covariance_to_file
from berkson.model.format.groups import groups_from_file, groups_to_file
from berkson.model.format.layout import CoefficientLayout
from berkson.model.format.records import ModelFile
from berkson.model.population import LazyPopulation, Population
from berkson.tables.recipe.checks import check_recipe
from berkson.tables.recipe.recipe import Recipe

_ARRAYS = ("estimates", "scoring_coef", "profile")
_HOLD_ARRAYS = ("covariance", "separation", "null_space", "groups", "population")
COPIED = {f.name: f.type for f in fields(Fitted) if f.name not in (*_ARRAYS, *_HOLD_ARRAYS)}
_PACKED = np.dtype("<f8")


def to_file(model: Fitted) -> ModelFile:
    layout, reported = CoefficientLayout(model.recipe), model.reported
    is_packed = model.design.is_wide and not model.has_errors
    differs = model.scoring_coef != np.where(reported, model.estimates, 0.0)
    content = {name: getattr(model, name) for name in COPIED} | {
        "format": NAME,
        "version": VERSION,
        "written_by": f"berkson {__version__}",
        "checksum": "",
        "event": model.outcome.positive,
        "coefficients": {} if is_packed else layout.named(model.estimates, reported),
        "scoring_coefficients": {} if is_packed else layout.named(model.scoring_coef, differs),
        "packed_coefficients": model.scoring_coef.astype(_PACKED).tobytes() if is_packed else None,
    }
    if model.covariance is not None:
        content |= covariance_to_file(model.covariance)
        content["standard_errors"] = layout.named(model.errors, reported)
    if found := model.separation:
        content["separation"] = records.Separation(
            found.complete,
            found.n_rows,
            layout.named(found.signs, found.signs != 0),
            layout.named(found.direction, found.direction != 0),
            None if found.finite_part is None else layout.named(found.finite_part, reported),
            None if found.edges is None else [layout.named(e, e != 0) for e in found.edges],
        )
    if model.profile is not None:
        parts = (layout.named(part, ~np.isnan(part)) for part in model.profile)
        content["profile"] = records.Profile(*parts)
    if model.null_space is not None:
        content["estimability"] = layout.estimability(model.null_space)
    if model.groups is not None:
        content["groups"] = groups_to_file(model.groups, model.between_within)
    if model.population is not None:
        content["population"] = model.population.get()
    stored: ModelFile = _recast(content, ModelFile)
    return stored


def from_file(stored: ModelFile) -> Fitted:
    copied = {name: _recast(getattr(stored, name), kind) for name, kind in COPIED.items()}
    recipe: Recipe = copied["recipe"]
    check_recipe(recipe)
    copied["settings"].family(recipe.outcome)  # refuses a link that the outcome cannot have
    _check_counts(stored, recipe)

    layout = CoefficientLayout(recipe)
    if stored.packed_coefficients is None:
        estimates = layout.array(stored.coefficients)
    else:
        packed = np.frombuffer(stored.packed_coefficients, _PACKED)
        estimates = packed.astype(np.float64).reshape(layout.shape)
    scoring_coef = layout.array(stored.scoring_coefficients, estimates)
    if not np.isfinite(scoring_coef).all():
        raise InputError("a coefficient has no finite value for scoring")
    thresholds = scoring_coef[0, 1 + recipe.design.n_columns :]
    if (thresholds[1:] < thresholds[:-1]).any():
        raise InputError("the thresholds are out of order")
    n_root_rows = 0 if stored.penalty or stored.derivation else estimates.size
    if stored.estimability and stored.penalty and stored.penalty.strength:
        raise InputError("a penalised model has no aliased columns")
    separation = profile = None
    if found := stored.separation:
        signs, direction = layout.array(found.signs), layout.array(found.direction)
        finite_part = None if found.finite_part is None else layout.array(found.finite_part)
        edges = np.array([layout.array(edge) for edge in found.edges]) if found.edges else None
        separation = Separation(found.complete, found.n_rows, signs, direction, finite_part, edges)
    if stored.profile:
        parts = msgspec.structs.astuple(stored.profile)
        profile = np.array([layout.array(part, math.nan) for part in parts])
    return Fitted(
        **copied,
        estimates=estimates,
        scoring_coef=scoring_coef,
        separation=separation,
        profile=profile,
        null_space=None if stored.estimability is None else layout.null_space(stored.estimability),
        covariance=covariance_from_file(stored, n_root_rows),
        groups=groups_from_file(stored, recipe),
        population=_population(stored.population, recipe, len(estimates)),
    )


def _population(stored: records.Population | None, recipe: Recipe, n_scores: int) -> Any:
    if stored is None:
        return None
    every = [*stored.scores, *stored.predictors.values()]
    if (
        len(stored.scores) != n_scores
        or stored.predictors.keys() != recipe.design.variables.keys()
        or any(len(bins.shares) != len(bins.edges) + len(bins.levels) + 3 for bins in every)
    ):
        raise InputError("the population does not match the predictors")
    return LazyPopulation(_recast(stored, Population))


def _recast(value: object, kind: Any) -> Any:
    """`value` as another type with the same fields."""
    plain = msgspec.to_builtins(value, builtin_types=[bytes], enc_hook=lambda scalar: scalar.item())
    return msgspec.convert(plain, kind)


def _check_counts(stored: ModelFile, recipe: Recipe) -> None:
    """Before any array is made, so that a small file cannot ask for a large allocation."""
    design, outcome, totals = recipe.design, recipe.outcome, stored.statistics
    if outcome.ordered:
        n_coefficients = design.n_columns + outcome.n_classes - 1
    else:
        n_rows = 1 if outcome.n_classes == 2 else outcome.n_classes - (stored.penalty is None)
        n_coefficients = n_rows * (design.intercept + design.n_columns)
    if recipe.grouping is not None and recipe.grouping.kind != "mixed":
        n_coefficients -= 1
    n_named = n_coefficients if stored.packed_coefficients is None else 0
    if sum(map(len, stored.coefficients.values())) != n_named:
        raise InputError("the number of coefficients does not match the terms")
    sizes = totals.nobs, totals.log_arrangements - totals.null_loglik, *totals.class_totals
    if (stored.method == "given") != bool(stored.derivation):
        raise InputError("the method does not match the derivation")
    if stored.derivation and not any(sizes):  # it has seen no rows
        sizes = (1,)
    if (
        len(totals.class_totals) != outcome.n_classes
        or not all(0 < size < 1e300 for size in sizes)
        or not 0 <= totals.n_parameters <= (1e15 if stored.groups else n_coefficients)
        or (stored.survey_counts is None)
        != (not (stored.settings.survey and stored.covariance_root))
        or (totals.n_clusters is None and stored.settings.cov == "cluster")
    ):
        raise InputError("the statistics cannot be those of a fit")
    if stored.event != outcome.positive:
        raise InputError("the event is not the outcome's second class")
