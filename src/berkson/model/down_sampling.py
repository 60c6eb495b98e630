"""Down-sampled non-events, and the prior correction (King and Zeng, 2001).

Keeping a share r of the non-events adds log(1 / r) to every row's log odds. The fit takes that as
an offset, so its coefficients are the population's. Averages weigh each non-event by 1 / r.
"""

import math
from numbers import Real

from scipy.special import expit

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.model.settings import Settings
from berkson.tables.recipe.fingerprint import Fingerprint
from berkson.tables.recipe.recipe import Recipe

_SURPRISE = 4.0  # standard errors


def chosen_rate(rate: object) -> float | None:
    """None if every non-event was kept."""
    if rate is None:
        return None
    if isinstance(rate, bool) or not isinstance(rate, Real) or not 1e-12 <= float(rate) <= 1:
        raise InputError(
            f"negative_rate is {rate!r}. Give the share of non-events that were kept, above 0 and "
            "at most 1: 0.1 for one in ten."
        )
    return None if rate == 1 else float(rate)


def rate_of_rows(
    settings: Settings, recipe: Recipe, given: object, marks: Fingerprint, *rows: Array
) -> float | None:
    """The rate of the rows that a model is judged or updated on, whose fingerprint is `marks`.

    `rows` are their log odds, outcomes and weights. Unless they are the training rows, or the user
    says otherwise, they stand for the population; if they plainly do not, the user is asked.
    """
    if given is not None:
        if (rate := chosen_rate(given)) and recipe.outcome.n_classes > 2:
            raise InputError("negative_rate needs an outcome of events and non-events. Drop it.")
        return rate
    if settings.negative_rate is None:
        return None
    if recipe.fingerprint.matches(marks):
        return recipe.roles.negative_rate
    scores, y, weights = rows
    whole, thinned = (weights @ expit(scores - math.log(r)) for r in (1, settings.negative_rate))
    if (events := weights @ y) > max(math.sqrt(whole * thinned), whole + _SURPRISE * whole**0.5):
        raise InputError(
            f"These rows look down-sampled: they have {events:,.0f} events where the model expects "
            f"{whole:,.0f}. Give their negative_rate (--negative-rate): "
            f"{settings.negative_rate:g} if they were sampled as the training rows were, or 1 if "
            "they are complete and the event has become commoner."
        )
    return None
