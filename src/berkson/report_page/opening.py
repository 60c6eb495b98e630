"""The few sentences that a reader in a hurry needs."""

import math
from collections.abc import Sequence

from berkson import __version__
from berkson.assess.assessment import Assessment
from berkson.assess.groups import kind_name
from berkson.assess.validation import Validation
from berkson.model import wording
from berkson.model.model import Model
from berkson.present.cells import format_cell
from berkson.present.records import Notice
from berkson.report_page.layout import Highlights, Part, Section
from berkson.tables.sample import Sample

WORRYING_SHARE_LEFT_OUT = 0.1
_LINKS = {"logit": "logistic", "cloglog": "complementary log-log"}


def subtitle(model: Model, result: Assessment | None = None) -> str:
    link = _LINKS.get(model.settings.link, model.settings.link)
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
        f"{_target(model)} {wording.rows_sentence(model)}",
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
    views = result.predictions.views
    auc = result.estimates[views.leading_metric]
    if math.isnan(auc.value):
        return "These data do not show how well it ranks the cases."
    name = "an AUC" if views.kind == "binary" else "a mean AUC"
    name = name if views.leading_metric == "auc" else "a concordance"
    digits = 3 if auc.value > 0.95 else 2
    value = format_cell(auc.value, f".{digits}f")
    share = f"{auc.value:.{digits - 2}%}"
    reach = f"{value}: given {views.pair}, it ranks them correctly {share} of the time"
    if not isinstance(result, Validation):
        return f"On {sample.account.n_used:,} rows of {result.basis} it reached {name} of {reach}."
    where = result.target[0].upper() + result.target[1:]
    source = f"comes from {result.scheme}"
    if result.split is None:
        where += " from the same population"
        source = f"is corrected for overfitting by {result.scheme}; it says nothing of other places"
        source += " or times"
    return f"{where} it should reach {name} of about {reach}. This figure {source}."


def _highlights(result: Assessment) -> Highlights:
    views, values = result.predictions.views, []
    for key in views.highlights:
        digits = result.predictions.cases.number_format if key == views.highlights[-1] else ".3f"
        value, lower, upper = (format_cell(part, digits) for part in result.estimates[key])
        interval = f"95% CI {lower} to {upper}" if lower else ""
        name = views.metrics[key].label + ", corrected" * isinstance(result, Validation)
        values.append((name, value or "\N{EM DASH}", interval))
    return Highlights(values)
