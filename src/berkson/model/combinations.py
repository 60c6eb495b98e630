"""The families and options of `fit` that do not go together, and what to do instead."""

from typing import TYPE_CHECKING

from berkson.errors import InputError
from berkson.model.penalised import Penalty
from berkson.tables.formula.terms import outline
from berkson.tables.recipe.outcome import Outcome

if TYPE_CHECKING:
    from berkson.model.settings import Settings

_NAMES = {
    "conditional": "a conditional model, which has strata()",
    "absorbed": "absorbed factors (fixed effects)",
    "mixed": "the random effects of a mixed model",
    "ordinal": "an ordinal model",
    "weights": "sampling weights",
    "penalty": "a penalty",
    "survey": "a survey",
}
_GROUPS = "conditional absorbed mixed"
_AS_A_TERM = "Drop one, or write the groups as an ordinary term, C(group)"
_ONE_CLASS = "Give positive to model one class against the rest"

# Any of the first traits with any of the second is refused. The earliest line that applies is used.
# fmt: off
_UNSUPPORTED = (
    ("multinomial", _GROUPS,
     f"{_ONE_CLASS}, or ordered with random effects, or pass the groups as cluster=."),
    ("ordinal", "conditional absorbed",
     "Write the groups as (1 | group) or C(group), or model the outcome above one class."),
    ("survey", _GROUPS, f"{_AS_A_TERM}, or pass weights= and cluster= instead."),
    ("penalty bounds firth", _GROUPS, f"{_AS_A_TERM}."),
    ("multiple", _GROUPS,
     "Impute elsewhere and use berkson.pool, pass the groups as cluster=, or use missing='drop'."),
    ("link", "conditional",
     "Conditioning needs the logit, under which alone the sets' effects cancel. Drop link, or "
     "write y ~ x | set or (1 | set)."),
    ("trials", "conditional", "Give each trial its own row, or write y ~ x | set or (1 | set)."),
    ("weights", "mixed",
     "Use cluster= in place of the random terms, or counts= if each row stands for that many "
     "identical rows."),
    ("cluster cov", "mixed",
     "Those allow for the groups. Drop it and add a term such as (1 | cluster), or drop the "
     "random terms."),
    ("leverage", "ordinal conditional absorbed", "Use cov='CR2' or 'HC1'."),
    ("link", "multinomial", f"It needs two classes or ordered ones. {_ONE_CLASS}, or ordered."),
    ("bounds", "multinomial",
     f"Only the differences between classes count. {_ONE_CLASS}, or ordered, or add a penalty."),
    ("firth", "ordinal", "Pass penalty='ridge' for finite estimates on separated data."),
    ("firth ml", "penalty bounds", "A method is for unpenalised fits with no bounds. Drop one."),
    ("multiple", "penalty bounds",
     "It pools standard errors, and such a fit has none. Drop one, or use missing='indicator' or "
     "'impute'."),
    ("negative_rate", "conditional", "Drop it, as such a model needs no correction."),
    ("negative_rate", "multinomial ordinal", f"{_ONE_CLASS}, or use sampling weights."),
    ("negative_rate", "mixed", "Use an offset of log(1 / rate) instead, which is 0 in new rows."),
    ("negative_rate", "link survey weights absorbed",
     "It corrects the intercept of a plain logit model. Drop it, and weigh each non-event by "
     "1 / rate in a column of weights."),
)
# fmt: on


def refuse_unsupported(
    settings: "Settings", kind: str | None = None, outcome: Outcome | None = None
) -> None:
    """Of what is known so far: the settings, the formula's `kind` of groups, and the outcome."""
    traits = _traits(settings, kind, outcome)
    for firsts, seconds, remedy in _UNSUPPORTED:
        for first in filter(traits.__contains__, firsts.split()):
            for second in filter(traits.__contains__, seconds.split()):
                subject = traits[first]
                if " " in subject or subject == "bounds":  # and so not an argument's name
                    subject = subject[0].upper() + subject[1:]
                raise InputError(f"{subject} cannot be combined with {traits[second]}. {remedy}")


def _traits(settings: "Settings", kind: str | None, outcome: Outcome | None) -> dict[str, str]:
    """Those that the fit has, with the words for each."""
    is_ordered = outcome is not None and outcome.ordered
    has = {
        "ordinal": is_ordered,
        "multinomial": outcome is not None and outcome.n_classes > 2 and not is_ordered,
        "link": settings.link != "logit",
        "penalty": settings.is_penalised,
        "bounds": settings.is_bounded,
        "cov": settings.cov != "model",
        "leverage": settings.cov in ("HC2", "HC3"),
        "multiple": settings.missing == "multiple",
    }
    for name in ("trials", "weights", "cluster", "survey", "negative_rate"):
        has[name] = getattr(settings, name) is not None
    names = _NAMES | dict.fromkeys(("cov", "leverage"), f"cov={settings.cov!r}")
    names |= {"link": f"link={settings.link!r}", "multiple": "missing='multiple'"}
    names[settings.method] = f"method={settings.method!r}"
    if outcome is not None:
        names["multinomial"] = (
            f"a multinomial model of {outcome.label!r} ({outcome.n_classes:,} classes)"
        )
    present = [*filter(has.__getitem__, has), settings.method, kind]
    return {trait: names.get(trait, trait) for trait in present if trait}


def unstreamable(
    formula: str | None, missing: str, survey: object, trials: str | None, penalty: Penalty | None
) -> list[str]:
    """The parts of a fit that need all the rows in memory."""
    parts = {
        "A model with groups": formula is not None and outline(formula).kind,
        "Multiple imputation": missing == "multiple",
        "A survey": survey is not None,
        "Cross-validation with trials": trials and penalty and penalty.strength is None,
    }
    return [part for part, is_asked in parts.items() if is_asked]


def idle_options(settings: "Settings") -> list[str]:
    """Notices of the options that do no harm here, and change nothing."""
    penalty, survey, notices = settings.penalty, settings.survey, []
    is_tuned = penalty is not None and penalty.strength is None
    if settings.seed and not is_tuned and settings.missing != "multiple":
        notices.append("The seed has no effect, as this fit draws nothing at random.")
    if penalty and not is_tuned and (penalty.folds or penalty.rule != "min"):
        notices.append("The penalty's folds and rule have no effect, as its strength was given.")
    if penalty and survey and (survey.replicates or survey.fpc):
        notices.append(
            "The survey's replicate weights and fpc have no effect, as a fit with a penalty or "
            "bounds has no standard errors."
        )
    return notices
