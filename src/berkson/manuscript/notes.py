"""The title and footnotes of a table of effects."""

from collections.abc import Mapping

from berkson.manuscript.sheet import Labels
from berkson.model import grouped, wording
from berkson.model.estimates import Coefficients
from berkson.model.fitted import Fitted

FIRTH_MARK, WALD_MARK = "\N{DOUBLE DAGGER}", "\N{DAGGER}"
CI = "CI, confidence interval."
CRUDE = "Crude effects are from a model of that predictor alone, fitted to the same rows."
CRUDE_STRATA = " For a predictor that interacts, that model includes the interaction."
WALD = f"{WALD_MARK} This effect combines several coefficients, so its interval and p are Wald's."
INFINITE = "An estimate at the end of its range is a limit: the data are separated by that term."
FIRST_TABLE = "Counts and characteristics are those of the first imputed table."
SEPARATED = "The data are separated, so it has no finite estimate."
CURVES = "For a number with a curved effect, each line is one point on the curve and not a band."
_GROUPS = {
    "conditional": "The model is conditional on",
    "absorbed": "The model has fixed effects for",
    "mixed": "The model has random effects for",
}


def title(models: Mapping[str, Fitted], words: Labels) -> str:
    ratios = {f"{model.scale.ratio or 'effect'}s" for model in models.values()}
    outcomes = dict.fromkeys(words.of(model.outcome.label) for model in models.values())
    return (
        f"{ratios.pop().capitalize() if len(ratios) == 1 else 'Effects'} for {', '.join(outcomes)}"
    )


def outcome_notes(models: Mapping[str, Fitted], words: Labels, same_rows: bool) -> list[str]:
    said = {}
    for name, model in models.items():
        outcome, rows = model.outcome, model.rows
        text = wording.subject_sentence(model)
        if outcome.positive is not None and outcome.reason != "successes":
            event = words.level(outcome.label, outcome.positive)
            text = f"The event is {words.of(outcome.label)} = {event}."
        parts = [text, model.scale.sentence, _groups_sentence(model, words)]
        if rows.n_used < rows.n_read:
            parts.append(f"{rows.n_read - rows.n_used:,} of {rows.n_read:,} rows were left out.")
        if model.pooling is not None:
            count = model.pooling.imputations
            parts.append(f"Fits to {count:,} imputed tables are pooled by Rubin's rules.")
        elif rows.imputed and model.settings.missing == "indicator":
            parts.append("Gaps have indicators of their own, which may bias the effects.")
        elif rows.imputed:
            parts.append("Gaps were filled with the median or commonest level.")
        said[name] = " ".join(filter(None, parts))
    differ = "The models differ in their rows, weights or outcome, so their effects may too."
    return _by_model(said) + [differ] * (not same_rows)


def _groups_sentence(model: Fitted, words: Labels) -> str:
    if (grouping := model.recipe.grouping) is None:
        return ""
    factors = dict.fromkeys(":".join(map(words.of, term.columns)) for term in grouping.terms)
    return f"{_GROUPS[grouping.kind]} {' and '.join(factors)}, so effects are within groups."


def method_notes(models: Mapping[str, Fitted], level: float) -> list[str]:
    kind = ("Penalised", "Bounded")
    said = {
        name: f"{model.penalty.describe()} {kind[model.settings.is_bounded]} effects have no valid "
        "intervals."
        if model.penalty and not model.derivation
        else wording.method_sentence(model, grouped.describe(model, level).method)
        for name, model in models.items()
    }
    return ["A model's effects are adjusted for its other predictors.", *_by_model(said)]


def interval_notes(found: Coefficients) -> list[str]:
    model = found.model
    if model.method != "firth":
        return [CI, wording.interval_sentence(found.model, found.profiled)]
    why = ", as the data are separated" * (model.separation is not None)
    how = "from its profile" if found.profiled else "Wald's"
    name = f"{model.scale.firth} penalised likelihood"
    return [CI, f"{FIRTH_MARK} Estimated by {name}{why}; the interval and p-value are {how}."]


def _by_model(said: Mapping[str, str]) -> list[str]:
    """Once if all models say the same."""
    if len(set(said.values())) == 1:
        return list(said.values())[:1]
    return [f"{name}: {text}" for name, text in said.items()]
