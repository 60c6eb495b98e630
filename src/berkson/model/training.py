"""A model reunited with its rows, for the questions that its record cannot answer."""

from typing import Any

from berkson.errors import InputError
from berkson.inference.maximum import Maximum, find_maximum, recall_maximum
from berkson.model.fitted import Fitted
from berkson.tables.sample import Sample, training_sample


def revisit(model: Fitted, data: Any, purpose: str) -> tuple[Sample, Maximum]:
    """The training sample and the fit to it. `purpose` names what is wanted, for errors."""
    require_unpenalised(model, purpose)
    if data is None:
        raise InputError(
            f"{purpose} need the rows, and a model keeps none. Pass the training data."
        )
    sample = training_sample(model.recipe, data)
    known = sample.dataset(model.family), model.method, model.outcome.baseline
    if is_infinite(model):
        return sample, find_maximum(*known)
    return sample, recall_maximum(*known, model.estimates)


def is_infinite(model: Fitted) -> bool:
    return model.method == "ml" and model.separation is not None


def require_unpenalised(model: Fitted, purpose: str) -> None:
    if model.penalty is not None:
        raise InputError(
            f"{purpose} would be wrong after a {model.method} fit. Fit without a penalty, or see "
            "how stable the model is with berkson.validate."
        )


def require_likelihood(model: Fitted, purpose: str, instead: str) -> None:
    if not model.settings.has_likelihood:
        design = "clusters" if model.settings.cluster is not None else "sampling weights"
        raise InputError(f"{purpose} would ignore the {design}. Use {instead}.")


def require_finite(model: Fitted, purpose: str) -> None:
    if is_infinite(model):
        remedy = (
            "Fit with method='auto' or method='firth'."
            if model.family.has_firth
            else "Drop the separating term, or merge levels or classes."
        )
        raise InputError(f"{purpose} need finite estimates, and these data are separated. {remedy}")
