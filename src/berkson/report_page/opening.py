"""The few sentences that a reader in a hurry needs."""

import math
from collections.abc import Sequence

from berkson import __version__
from berkson.assess.assessment import Assessment
from berkson.assess.groups import kind_name
from berkson.assess.metrics import describe, leading_metric
from berkson.assess.validation import Validation
from berkson.model import wording
from berkson.model.model import Model
from berkson.present.cells import format_cell
from berkson.present.records import Notice
from berkson.report_page.layout import Highlights, Part, Section
from berkson.tables.sample import Sample

WORRYING_SHARE_LEFT_OUT = 0.1


def subtitle(model: Model, result: Assessment | None = None) -> str:
    link = {"logit": "logistic", "cloglog": "complementary log-log"}.get(
        model.settings.link, "probit"
    )
    family = "" if model.family.name == "binary" else f"{model.family.name} "
    groups = {"conditional": "conditional ", "absorbed": "fixed-effect ", "mixed": "mixed-effects "}
    kind = f"{groups.get(str(kind_name(model)), '')}{family}{link}".capitalize()
    method = {"ml": "maximum likelihood", "firth": "Firth's method"}.get(model.method, model.method)
    stage = "" if result is None else f", with evaluation on {result.basis}"
    if isinstance(result, Validation):
        split = result.split
        stage = f", with validation by {split.method}" if split else ", with internal validation"
    return f"{kind} regression ({method}){stage} · Berkson {__version__}"


def section(model: Model, sample: Sample, result: Assessment) -> Section:
    worries = notices(model, sample, result.notices)
    parts: list[Part] = [
        f"{_target(model)} {wording.rows_sentence(model).replace('Used', 'Its fit used', 1)}",
        _performance(sample, result),
        _highlights(result),
        *map(Notice, worries),
    ]
    if not worries:
        parts.append("The automatic checks raised no warning.")
    return Section("summary", "Summary", parts)


def notices(model: Model, sample: Sample, on_performance: Sequence[str]) -> list[str]:
    """The gravest first. Those on how this file was read are left to the section on the data."""
    grave = [notice for notice in wording.notices(model) if notice in model.notices]
    grave += on_performance
    lost = 1 - model.rows.n_used / model.rows.n_in_domain
    if lost > WORRYING_SHARE_LEFT_OUT:
        grave.append(
            f"The fit left out {lost:.0%} of the rows. If they differ from the rest, the model "
            "may not hold for cases like them."
        )
    return [n for n in dict.fromkeys([*grave, *model.notices]) if n not in sample.notices]


def _target(model: Model) -> str:
    outcome, design = model.outcome, model.design
    if outcome.n_classes > 2:
        ordered = "ordered " * outcome.ordered
        what = f"of each of the {outcome.n_classes:,} {ordered}classes of {outcome.label}"
    elif outcome.reason == "successes":
        what = f"that a trial counts in {outcome.label}"
    else:
        what = f"that {outcome.label} is “{outcome.positive}”"
    names, n = list(design.variables), design.sparse_columns or len(design.variables)
    source = {0: "no predictor", 1: "one predictor"}.get(n, f"{n:,} predictors")
    named = f" ({', '.join(names)})" if 0 < len(names) <= 8 else ""
    factors = " and ".join(dict.fromkeys(term.name for term in model.group_terms))
    if kind_name(model) == "conditional":
        return f"Within sets of {factors}, the model compares the odds {what} by {source}{named}."
    effects = "fixed" if model.is_within_groups else "random"
    groups = f", with {effects} effects for {factors}" * bool(factors)
    return f"The model predicts the probability {what} from {source}{named}{groups}."


def _performance(sample: Sample, result: Assessment) -> str:
    auc = result.estimates[leading_metric(result.predictions.views)]
    if math.isnan(auc.value):
        return "These data do not show how well it ranks the cases."
    if result.predictions.is_binary:
        name, pair = "an AUC", "given one case with the event and one without, it ranks them"
    elif result.predictions.views.kind == "conditional":
        name, pair = "a concordance", "given a case and a control from one set, it ranks them"
    elif result.predictions.views.kind == "ordinal":
        name, pair = "a concordance", "given two cases with different outcomes, it ranks them"
    else:
        name, pair = "a mean AUC", "given one case in a class and one outside it, it ranks them"
    digits = 3 if auc.value > 0.95 else 2
    value = format_cell(auc.value, f".{digits}f")
    meaning = f"{pair} correctly {auc.value:.{digits - 2}%} of the time"
    if isinstance(result, Validation) and result.split is not None:
        return (
            f"{result.target.capitalize()} it should reach {name} of about {value}: "
            f"{meaning}. This figure comes from {result.scheme}."
        )
    if isinstance(result, Validation):
        where = result.target[0].upper() + result.target[1:]
        return (
            f"{where} from the same population it should reach {name} of about {value}: "
            f"{meaning}. This figure is corrected for overfitting by {result.scheme}; "
            "it says nothing of other places or times."
        )
    rows = sample.account.n_used
    return f"On {rows:,} rows of {result.basis} it reached {name} of {value}: {meaning}."


def _highlights(result: Assessment) -> Highlights:
    views = result.predictions.views
    keys = {
        "binary": ("auc", "calibration_slope", "brier"),
        "multinomial": ("auc", "accuracy", "brier"),
        "ordinal": ("concordance", "calibration_slope", "ranked_probability_score"),
        "conditional": ("concordance", "calibration_slope", "log_loss"),
    }[views.kind]
    values = []
    for key in keys:
        digits = result.predictions.cases.number_format if key == keys[-1] else ".3f"
        value, lower, upper = (format_cell(part, digits) for part in result.estimates[key])
        interval = f"95% CI {lower} to {upper}" if lower else ""
        name = describe(key, views).label + ", corrected" * isinstance(result, Validation)
        values.append((name, value or "\N{EM DASH}", interval))
    return Highlights(values)
