"""A model reunited with its rows, for the questions that its record cannot answer."""

from typing import Any

from berkson.errors import InputError
from berkson.inference.maximum import Maximum, find_maximum, recall_maximum
from berkson.model.fitted import Fitted
from berkson.tables.sample import Sample, training_sample


def rows_again(model: Fitted, data: Any, purpose: str) -> Sample:
    """The training sample. `purpose` names what is wanted, for errors."""
    require_unpenalised(model, purpose)
    if data is None:
        raise InputError(
            f"{purpose} need the rows, and a model keeps none. Pass the training data."
        )
    return training_sample(model.recipe, data)


def revisit(model: Fitted, data: Any, purpose: str) -> tuple[Sample, Maximum]:
    """The training sample and the fit to it."""
    require_ungrouped(model, purpose)
    if model.pooling is not None:
        raise InputError(f"{purpose} belong to one table, and this model pools several.")
    sample = rows_again(model, data, purpose)
    known = sample.dataset(model.family), model.method, model.outcome.baseline
    if is_infinite(model):
        return sample, find_maximum(*known)
    return sample, recall_maximum(*known, model.estimates)


def is_infinite(model: Fitted) -> bool:
    return model.method == "ml" and model.separation is not None


def require_own_fit(model: Fitted, purpose: str) -> None:
    if model.derivation:
        raise InputError(
            f"{purpose} cannot be had from coefficients that were given, recalibrated or shrunk. "
            "Ask the model that berkson.fit returned, or judge this one with berkson.evaluate."
        )


def require_unpenalised(model: Fitted, purpose: str) -> None:
    require_own_fit(model, purpose)
    if model.penalty is not None:
        what = "bounds" if model.settings.is_bounded else "a penalty"
        raise InputError(
            f"{purpose} would be wrong after a {model.method} fit. Fit without {what}, or see "
            "how stable the model is with berkson.validate."
        )


def require_ungrouped(model: Fitted, purpose: str) -> None:
    if model.recipe.grouping is None:
        return
    why = {
        "conditional": "a conditional model, which estimates no risks. See its odds_ratios()",
        "absorbed": "a model with absorbed factors, whose effects have no errors. See its "
        "coefficients(), or write the factors as ordinary terms with C()",
        "mixed": "a mixed model. See its group_effects(), or predict(data, groups='average')",
    }[model.recipe.grouping.kind]
    raise InputError(
        f"{purpose} are not available for {why}, or fit with cluster= in place of the groups."
    )


def require_likelihood(model: Fitted, purpose: str, instead: str) -> None:
    if model.pooling is not None:
        raise InputError(f"{purpose} need a likelihood, which pooling loses. Use {instead}.")
    if not model.settings.has_likelihood:
        design = "clusters" if model.settings.cluster is not None else "sampling weights"
        design = "survey's design" if model.settings.survey else design
        raise InputError(f"{purpose} would ignore the {design}. Use {instead}.")


def require_finite(model: Fitted, purpose: str) -> None:
    if is_infinite(model):
        remedy = (
            "Fit with method='auto' or method='firth'."
            if model.family.has_firth and model.groups is None
            else "Drop the separating term, or merge levels or classes."
        )
        raise InputError(f"{purpose} need finite estimates, and these data are separated. {remedy}")
