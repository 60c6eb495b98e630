"""The tables and pictures of an assessment."""

from collections.abc import Callable
from functools import partial

from berkson.assess.assessment import Assessment
from berkson.assess.validation import Validation
from berkson.plot import assessment as plots
from berkson.report_page.layout import Figure, Part, Picture, Section

ALONE = (5.2, 3.5)


def sections(result: Assessment) -> list[Section]:
    def tables(*keys: str) -> list[Part]:
        return [result.tables[key] for key in keys if key in result.tables]

    paired = 4.3, 4.0 + plots.legend_height(result)

    def picture(
        plot: Callable[..., object], caption: str, size: tuple[float, float] = paired
    ) -> Picture:
        return Picture(partial(plot, result), size, f"{caption} It is drawn from {result.basis}.")

    is_binary = result.predictions.is_binary
    kind = result.predictions.views.kind
    each = {
        "multinomial": " Each class is taken against the rest.",
        "ordinal": " Each curve is for an outcome above one cut.",
    }.get(kind, "")
    roc = picture(plots.roc, f"The higher the ROC curve, the better the ranking.{each}")
    calibration = picture(
        plots.calibration, f"Accurate risks put the calibration curve on the diagonal.{each}"
    )
    risks = picture(
        plots.risk_distribution, "This shows how the predictions spread within each observed class."
    )
    precision = picture(
        plots.precision_recall, "As the threshold falls, recall rises at some cost in precision."
    )
    figures = [Figure([roc, calibration]), Figure([risks, precision])]
    if kind == "conditional":
        caption = "If each row's share of its set is accurate, the curve lies on the diagonal."
        figures = [Figure([picture(plots.calibration, caption)])]
        figures *= plots.has_calibration_curve(result)
    performance: list[Part] = [
        *tables("performance"),
        *tables("sites", "periods", "classes", "cuts"),
        *figures,
        *tables("subgroups", "population_stability"),
    ]
    decisions = tables("thresholds", "confusion")
    if is_binary:
        caption = (
            "The model helps at the thresholds where its net benefit is above that of acting on "
            "everyone, and that of acting on no one."
        )
        decisions.append(Figure([picture(plots.decision_curve, caption, ALONE)]))
    stability: list[Part] = []
    if isinstance(result, Validation):
        performance.insert(0, result.explanation)
        caption = (
            "Another sample of the same size would give another model. The bands show "
            f"how far a predicted {'share' if kind == 'conditional' else 'risk'} could then move."
        )
        stability = [Figure([Picture(partial(plots.stability, result), ALONE, caption)])]
        stability += tables("stability", "selection", "sample_size", "resampling")
    title = "Stability and sample size" if "sample_size" in result.tables else "Stability"
    return [
        Section("performance", "Performance", performance),
        Section("decisions", "Decisions", decisions),
        Section("stability", title, stability),
    ]
