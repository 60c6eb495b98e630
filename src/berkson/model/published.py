"""`berkson.from_coefficients`: a model from a formula and its coefficients, with no data."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from berkson.errors import InputError
from berkson.inference.records import Statistics
from berkson.model.model import Model
from berkson.model.settings import Settings
from berkson.tables.formula.bands import band_names
from berkson.tables.formula.expression import (
    TRANSFORMS,
    Call,
    Column,
    columns_in,
    evaluate,
    is_comparison,
    nodes,
)
from berkson.tables.formula.syntax import Written
from berkson.tables.formula.terms import Formula, outline, parse_formula
from berkson.tables.learning.bands import with_named_band
from berkson.tables.learning.coding import code_terms
from berkson.tables.learning.design import check_names
from berkson.tables.learning.variables import reference_level
from berkson.tables.reading.columns import label
from berkson.tables.reading.levels import OTHER_LEVELS, UNNAMED_LEVEL
from berkson.tables.recipe.design import Design, Feature
from berkson.tables.recipe.fingerprint import Fingerprint
from berkson.tables.recipe.outcome import Outcome
from berkson.tables.recipe.recipe import Recipe, Roles, RowAccount
from berkson.tables.recipe.variables import Reading, Variable
from berkson.tables.wording import did_you_mean, listing

_CASES = (str.lower, str.capitalize, str.upper)


def from_coefficients(
    formula: str, coefficients: Mapping[str, float], positive: object = None, *, link: str = "logit"
) -> Model:
    """A published binary model, which scores raw rows and can be evaluated and recalibrated.

    Args:
        formula: Such as "died ~ age + C(stage, ref='I')". Splines need their knots.
        coefficients: A dict or Series of log odds, named as in `Model.coef`.
        positive: The class that is the event, if that is not 1, True or yes.
        link: "logit", "probit" or "cloglog".
    """
    given = _checked(coefficients)
    if outline(formula).kind is not None or outline(formula).has_dot:
        raise InputError("A published model's formula must name its terms, with no groups or dot.")
    parsed = parse_formula(formula)
    design, outcome = _design(parsed, given), _outcome(parsed.outcome, positive)
    names = ["Intercept"] * design.intercept + list(design.column_names)
    spellings = {name.replace(" ", ""): name for name in names} | {name: name for name in names}
    for name in given:
        if name not in spellings:
            advice = did_you_mean(name, names, "Its coefficients")
            raise InputError(f"The formula has no coefficient {name!r}. {advice}")
    given = {spellings[name]: value for name, value in given.items()}
    if absent := [name for name in names if name not in given]:
        raise InputError(f"No coefficient is given for {listing(absent)}. Give 0 for no effect.")
    coef = np.array([[0.0] * (not design.intercept) + [given[name] for name in names]])
    return Model(
        settings=Settings(formula, None if positive is None else label(positive), link=link),
        recipe=Recipe(design, outcome, Roles(), Fingerprint(0, 0.0, {}, 0.0)),
        rows=RowAccount(0, 0, {}, {}),
        method="given",
        estimates=coef,
        scoring_coef=coef,
        statistics=Statistics(0.0, 0.0, 0.0, 0, len(names), (0.0, 0.0), 0),
        aliased={},
        derivation=("The coefficients were given, not fitted.",),
    )


def _checked(coefficients: Any) -> dict[str, float]:
    if not hasattr(coefficients, "items") or not len(coefficients):
        raise InputError("coefficients must map names to numbers, as in {'Intercept': -2.1, ...}.")
    for name, value in coefficients.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"The coefficient of {name!r} is {value!r}. Give a finite number.")
    return {str(name): float(value) for name, value in coefficients.items()}


def _design(formula: Formula, names: Collection[str]) -> Design:
    compared, features = _compared_texts(formula.features), []
    factors: dict[str, tuple[str, ...]] = {}  # each with its reference level first
    for written in formula.features:
        expression, levels = written.expression, _levels(written, names)
        for node in nodes(expression):
            if isinstance(node, Call) and getattr(TRANSFORMS.get(node.function), "learn", None):
                raise InputError(
                    f"{written.label} rests on numbers learnt from the training data. Write them "
                    "out, as in rcs(x, knots=[40, 55, 70]), cut(x, [18, 65]) or I((x - 50) / 10)."
                )
        if isinstance(expression, Call) and expression.function == "bands":
            levels = band_names(expression)
            reference = reference_level(with_named_band(written, expression), levels)
            numbers = tuple(map(float, range(len(levels))))
            features.append(Feature(written.label, expression, reference, levels, numbers))
            continue
        reference = levels[0] if levels else None
        if isinstance(expression, Column) and levels:
            factors[expression.name], levels = levels, ()
        elif UNNAMED_LEVEL in levels:
            raise InputError(f"Name the reference level of {written.label} with ref=.")
        features.append(Feature(written.label, expression, reference, levels))
    variables = tuple(
        Variable(name=name, levels=own, kind="factor", typical=own[0], reference=own[0])
        if (own := factors.get(name) or compared.get(name))
        else _number(name, features)
        for name in formula.predictors
    )
    terms = code_terms(formula, tuple(features))
    check_names(design := Design(formula.intercept, False, variables, tuple(features), terms))
    return design


def _number(name: str, features: list[Feature]) -> Variable:
    """With no data it has no spread, and is held at 0, or at 1 if a feature has no value at 0."""
    own = [f.expression for f in features if columns_in(f.expression) == [name]]
    with np.errstate(all="ignore"):
        at = float(not all(np.isfinite(evaluate(e, {name: np.zeros(1)})).all() for e in own))
    return Variable(name=name, kind="number", typical=at, quantiles=(at, at, at, at, at))


def _levels(written: Written, names: Collection[str]) -> tuple[str, ...]:
    """A factor's levels as its coefficients name them, the reference first; none for a number."""
    if not (written.is_factor or isinstance(written.expression, Column)):
        return ()
    spaced = " ?".join(map(re.escape, written.label.split(" ")))
    pattern = re.compile(rf"(?:^|:){spaced}\[(T\.)?(.*?)\](?=:|$)")
    found = [match for name in names for match in pattern.findall(name)]
    if not found and written.is_factor:
        raise InputError(f"No coefficient has a name like '{written.label}[T.level]'. Add them.")
    compared = [level for mark, level in found if mark]
    others = [level for level in (*written.levels, *(m[1] for m in found)) if level not in compared]
    unnamed = "False" if is_comparison(written.expression) else UNNAMED_LEVEL
    reference = written.reference or next(iter(others), unnamed)
    return tuple(dict.fromkeys([reference, *others, *compared])) if found else ()


def _compared_texts(features: Iterable[Written]) -> dict[str, tuple[str, ...]]:
    """The levels of the columns that are compared with text, as in I(sex == 'male')."""
    found: dict[str, tuple[str, ...]] = {}
    for node in (node for written in features for node in nodes(written.expression)):
        parts = node.arguments if isinstance(node, Call) else ()
        texts = [label(part) for part in parts if isinstance(part, str)]
        for name in (part.name for part in parts if texts and isinstance(part, Column)):
            found[name] = tuple(dict.fromkeys([*found.get(name, [OTHER_LEVELS]), *texts]))
    return found


def _outcome(written: Written, positive: object) -> Outcome:
    event, expression = label(1 if positive is None else positive), written.expression
    levels, values_are = _compared_texts([written]), "numbers"
    if is_comparison(expression) or event in ("True", "False"):
        event, values_are = {"1": "True", "0": "False"}.get(event, event), "booleans"
    other = {"1": "0", "0": "1", "True": "False", "False": "True"}.get(event, UNNAMED_LEVEL)
    if other == UNNAMED_LEVEL:
        if not isinstance(expression, Column):
            raise InputError(f"positive is {positive!r}, which {written.label} cannot be. Drop it.")
        levels, values_are = {expression.name: (other, event)}, "text"
    columns = tuple(Reading(name=n, levels=levels.get(n, ())) for n in columns_in(expression))
    if positive is None and isinstance(expression, Column):  # as in a fit, yes is 1
        answers = {case(word): str(k) for k, word in enumerate(("no", "yes")) for case in _CASES}
        columns = (Reading(name=expression.name, levels=("0", "1"), spellings=answers),)
    return Outcome(written.label, expression, columns, (other, event), values_are, 0, "given")  # type: ignore[arg-type]
