"""The tables and pictures of an assessment."""

from collections.abc import Callable
from functools import partial

from berkson.assess.assessment import Assessment
from berkson.assess.validation import Validation
from berkson.plot import assessment as plots
from berkson.report_page.layout import Figure, Part, Picture, Section

ALONE = (5.2, 3.5)
_FURTHER_METRICS = (
    " Gini is twice the AUC, less 1. KS is the widest gap between the shares of events and of "
    "non-events that a threshold flags. Observed over expected events should be near 1. The "
    "integrated calibration index is the mean distance from a risk to the smoothed rate observed "
    "at that risk."
)


def sections(result: Assessment) -> list[Section]:
    def tables(*keys: str) -> list[Part]:
        return [result.tables[key] for key in keys if key in result.tables]

    paired = 4.3, 4.0 + plots.legend_height(result)

    def picture(
        plot: Callable[..., object], caption: str, size: tuple[float, float] = paired
    ) -> Picture:
        return Picture(partial(plot, result), size, f"{caption} From {result.basis}.")

    is_binary = result.predictions.is_binary
    kind = result.predictions.views.kind
    each = {
        "multinomial": " Each class is taken against the rest.",
        "ordinal": " Each curve is for an outcome above one cut.",
    }.get(kind, "")
    roc = picture(plots.roc, f"ROC curve. The higher the curve, the better the ranking.{each}")
    calibration = picture(
        plots.calibration, f"Calibration. Accurate risks lie on the diagonal.{each}"
    )
    risks = picture(
        plots.risk_distribution, "Distribution of the predictions in each observed class."
    )
    precision = picture(plots.precision_recall, "Precision against recall, as the threshold falls.")
    figures = [Figure([roc, calibration]), Figure([risks, precision])]
    if kind == "conditional":
        caption = "Calibration of each row's share of its set. Accurate shares lie on the diagonal."
        figures = [Figure([picture(plots.calibration, caption)])]
        figures *= plots.has_calibration_curve(result)
    performance: list[Part] = [
        *tables("performance"),
        _reading_guide(kind) + _FURTHER_METRICS * ("ici" in result.estimates),
        *tables("sites", "periods", "classes", "cuts"),
        *figures,
        *tables("subgroups", "population_stability"),
    ]
    decisions = tables("thresholds", "confusion")
    if is_binary:
        caption = (
            "Decision curve. Net benefit is true positives per case, less false positives weighted "
            "by the threshold's odds. The model helps where its curve is above both others."
        )
        decisions.append(Figure([picture(plots.decision_curve, caption, ALONE)]))
    stability: list[Part] = []
    if isinstance(result, Validation):
        performance.insert(0, result.explanation)
        caption = (
            "Stability. Another sample of the same size would give another model. The bands show "
            f"how far a predicted {'share' if kind == 'conditional' else 'risk'} could then move."
        )
        stability = [Figure([Picture(partial(plots.stability, result), ALONE, caption)])]
        stability += tables("stability", "selection", "sample_size", "resampling")
    return [
        Section("performance", "Performance", performance),
        Section("decisions", "Decisions", decisions),
        Section(
            "stability",
            "Stability" + " and sample size" * ("sample_size" in result.tables),
            stability,
        ),
    ]


def _reading_guide(kind: str) -> str:
    if kind == "conditional":
        return (
            "The concordance is the chance that a case outranks a control of its own set: 0.5 for "
            "a coin toss, and 1 for a perfect ranking. The log loss is minus a set's conditional "
            "log-likelihood, so lower is better. A calibration slope below 1 means odds ratios "
            "that are too extreme, and above 1 ones that are too cautious."
        )
    shift = (
        " Calibration in the large is the shift in log odds that would make the mean risk right; "
        "it and the intercept should be near 0."
    )
    ranking, error = "The AUC is", "Brier score"
    if kind == "ordinal":
        ranking = (
            "The concordance is over all pairs with different outcomes, and an AUC over those on "
            "either side of one cut. Each is"
        )
        error = "ranked probability score (the cuts' mean Brier score)"
    return (
        f"{ranking} 0.5 for a coin toss and 1 for a perfect ranking. The {error} and the log "
        "loss measure the error of the probabilities, so lower is better. A calibration slope "
        "below 1 means risks that are too extreme, and above 1 risks that are too cautious."
        + ("" if kind == "multinomial" else shift)
    )
