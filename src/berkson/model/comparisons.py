"""Tests of terms, and of one model against another that contains it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.collinearity import spans
from berkson.inference.contrasts import NOT_ESTIMABLE, JointTest, Selection, joint_test
from berkson.inference.hypotheses import likelihood_ratios
from berkson.inference.maximum import find_maximum
from berkson.inference.tails import chi_squared_p
from berkson.model.estimates import reason_notes
from berkson.model.fitted import Fitted
from berkson.model.grouped import nesting
from berkson.model.grouped.refits import Refits
from berkson.model.grouped.variances import boundary_p
from berkson.model.training import require_likelihood, require_unpenalised, revisit, rows_again
from berkson.model.wording import subject_sentence
from berkson.present.records import Heading, Table
from berkson.tables.sample import training_sample

RESULT = (Heading("df", "df", "count"), Heading("statistic", "Chi-squared"), Heading("p", "p", "p"))
_ROLES = ("counts", "weights", "trials", "offset", "cluster")
_HIGHER_PEAK = (
    "The penalised likelihood has a higher peak than the estimate's. With so many terms for "
    "these data, a penalty is the safer fit."
)


@dataclass(frozen=True, repr=False)
class Tests(Table):
    """People read the reasons for its blanks in the notes, and programs in a last column."""

    reasons: Sequence[str] = ()

    def records(self) -> list[dict[str, Any]]:
        both = zip(super().records(), self.reasons, strict=True)
        return [record | {"reason": reason} for record, reason in both]

    def explained_frame(self) -> Any:
        """With the column of reasons only if there is one to give."""
        frame = self.to_frame()
        return frame if any(self.reasons) else frame.drop(columns="reason", errors="ignore")


def term_tests(model: Fitted, data: Any, test: str | None) -> Tests:
    require_unpenalised(model, "Tests")
    if test is None:
        test = "lr" if data is not None and model.tests_by_likelihood else "wald"
    if test not in ("lr", "wald"):
        raise InputError(f"test is {test!r}. Choose 'lr' or 'wald'.")
    design = model.design
    masks = {term: _mask(model, design.term_columns[term]) for term in design.droppable_terms}
    if test == "wald":
        results = [wald_test(model, mask) for mask in masks.values()]
    else:
        require_likelihood(model, "Likelihood-ratio tests", "test='wald'")
        results = _ratio_tests(model, data, list(masks.values()), "Likelihood-ratio tests")
    by_term = dict(zip(masks, results, strict=True))
    rows = [(term, found.df, found.statistic, found.p) for term, found in by_term.items()]
    title = f"{_test_name(model, test).capitalize()} tests of dropping each term"
    notes = reason_notes((term, found.reason) for term, found in by_term.items())
    if any(math.isfinite(found.error_df) for found in results) and (
        model.settings.cov != "model" or model.between_within
    ):
        notes.append("The p-values are from F tests, since the errors are themselves uncertain.")
    columns, reasons = [Heading("term", "Term", "text"), *RESULT], [each.reason for each in results]
    return Tests("term_tests", title, columns, rows, notes, reasons)


def wald_test(model: Fitted, columns: Array) -> JointTest:
    """Of these (1 + p) columns being 0 in every class, as far as that is estimable."""
    width, space, inference = model.n_columns, model.null_space, model.inference
    columns, estimates = columns[:width], model.estimates[:, :width]
    inference = inference.of_class(0, width) if inference.n_thresholds else inference
    tested = model.reported[:, :width] & columns
    involved = tested & ~_aliased(model)
    if space is None or not space.members[~columns[space.columns]][:, columns].any():
        return joint_test(inference.reduced, estimates[involved], Selection(involved.ravel()))
    functions = space.testable(np.asarray(tested.any(axis=0)))
    jacobian = np.kron(np.eye(len(tested))[tested.any(axis=1)], functions)
    with np.errstate(invalid="ignore"):
        values = jacobian[:, involved.ravel()] @ estimates[involved]
    return joint_test(inference, values, jacobian)


def ratio_test(statistic: float, df: int) -> JointTest:
    """A likelihood-ratio statistic with its p-value. With no degree of freedom, there is none."""
    if not df:
        return JointTest(math.nan, 0, math.nan, NOT_ESTIMABLE)
    if math.isnan(statistic):
        return JointTest(math.nan, df, math.nan, _HIGHER_PEAK)
    return JointTest(statistic, df, chi_squared_p(statistic, df))


def _ratio_tests(model: Fitted, data: Any, masks: list[Array], purpose: str) -> list[JointTest]:
    if model.groups is not None:
        return [ratio_test(*each) for each in Refits(model, data, purpose).ratios(masks)]
    found = [
        ratio_test(*each) for each in likelihood_ratios(revisit(model, data, purpose)[1], masks)
    ]
    for position, mask in enumerate(masks if model.method == "firth" and model.aliased else ()):
        # Firth's penalty keeps the design, so no aliased column takes a dropped one's place.
        if (df := wald_test(model, mask).df) < found[position].df:
            found[position] = JointTest(math.nan, df, math.nan, NOT_ESTIMABLE)
    return found


def _aliased(model: Fitted) -> Array:
    names = model.design.column_names
    return np.array([False, *(name in model.aliased for name in names)] if model.aliased else False)


def compare(first: Fitted, second: Fitted, data: Any) -> Tests:
    if not isinstance(second, Fitted):
        raise InputError(f"compare takes another fitted model, not a {type(second).__name__}.")
    small, large = sorted([first, second], key=lambda model: model.statistics.n_parameters)
    _check_comparable(small, large)
    n_variances, logliks = nesting.added_variances(small, large), (small.loglik, large.loglik)
    shared = set(small.design.column_names)
    dropped = np.array([large.design.intercept and not small.design.intercept] + [
        name not in shared for name in large.design.column_names
    ])  # fmt: skip
    by_name = shared <= set(large.design.column_names) and (
        small.design.intercept <= large.design.intercept or large.outcome.ordered
    )
    test = "lr" if large.tests_by_likelihood and small.tests_by_likelihood else "wald"
    if test == "lr" and large.method == small.method == "ml":
        if not by_name:
            _check_nested(small, large, data)
        df = large.statistics.n_parameters - small.statistics.n_parameters
        logliks = nesting.comparable_logliks(small, large, data)
        found = ratio_test(max(2 * (logliks[1] - logliks[0]), 0.0), df)
        if n_variances:
            found = found._replace(p=boundary_p(found.statistic, df))
    elif n_variances:
        for model in (small, large):
            require_likelihood(model, "Tests of a variance", "the interval in variances")
        raise InputError(
            "The model with no random effect has Firth's estimate, whose likelihood cannot be "
            "compared with a mixed model's. Fit it with method='ml'."
        )
    elif not by_name:
        raise InputError(
            f"This takes a {_test_name(large, test)} test, for which the larger model must have "
            "every column of the smaller one. Write it as the smaller formula plus more terms."
        )
    elif test == "wald":
        found = wald_test(large, dropped)
    else:
        (found,) = _ratio_tests(
            large, data, [dropped], f"Tests that involve {large.scale.firth} estimate"
        )
    name = _test_name(large, test) + ", allowing for the boundary" * bool(n_variances)
    models = {"smaller": small, "larger": large}
    outcomes = [(None,) * 4, (found.df, found.statistic, found.p, name)]
    columns = [
        Heading("model", "Model", "text"),
        Heading("parameters", "Parameters", "count"),
        Heading("loglik", "Log-likelihood"),
        Heading("aic", "AIC"),
        *RESULT,
        Heading("test", "Test", "text"),
    ]
    rows = [
        (label, m.statistics.n_parameters, loglik, m.aic + 2 * (m.loglik - loglik), *outcome)
        for (label, m), loglik, outcome in zip(models.items(), logliks, outcomes, strict=True)
    ]
    notes = [found.reason] * bool(found.reason)
    return Tests("comparison", "Nested models", columns, rows, notes, ["", found.reason])


def _check_comparable(small: Fitted, large: Fitted) -> None:
    for model in (small, large):
        require_unpenalised(model, "Tests")
    for name in ("survey", "link", *_ROLES, "cov", "negative_rate"):
        if getattr(small.settings, name) != getattr(large.settings, name):
            raise InputError(f"The models differ in {name}=. Fit both with the same one.")
    if small.outcome.ordered != large.outcome.ordered:
        raise InputError(
            "Only one of the models is ordinal, so they are not nested. Compare their aic, or "
            "use the ordinal model's proportional_odds_test."
        )
    difference = large.recipe.fingerprint.difference(small.recipe.fingerprint)
    events = [subject_sentence(model) for model in (small, large)]
    if difference is not None and events[0] != events[1]:
        raise InputError(f"The models differ in their outcome or event. {' '.join(events)}")
    if difference is not None:
        raise InputError(
            f"The smaller model was not fitted to the same rows as the larger: {difference}. "
            "Drop the incomplete rows first, and fit both models to what is left."
        )
    if small.statistics.n_parameters == large.statistics.n_parameters:
        raise InputError(
            "The models have equally many parameters, so neither is a special case of the other. "
            "Compare their aic instead."
        )


def _check_nested(small: Fitted, large: Fitted, data: Any) -> None:
    if set(small.design.variables) <= set(large.design.variables):
        purpose = "Checks that differently written models are nested"
        if large.groups is None:
            basis = revisit(large, data, purpose)[1].basis
        else:
            basis = find_maximum(rows_again(large, data, purpose).dataset(large.family), "ml").basis
        if spans(
            basis.data, basis.columns, training_sample(small.recipe, data).dataset(small.family)
        ):
            return
    raise InputError(
        "The models are not nested: the larger cannot reproduce every term of the smaller. "
        "Compare their aic instead."
    )


def _mask(model: Fitted, columns: Iterable[int]) -> Array:
    mask = np.zeros(model.estimates.shape[1], dtype=bool)
    mask[1:][list(columns)] = True
    return mask


def _test_name(model: Fitted, test: str) -> str:
    penalised = "penalised " if model.method == "firth" else ""
    return "Wald" if test == "wald" else f"{penalised}likelihood-ratio"
