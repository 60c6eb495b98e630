"""The metrics of each kind of model: their names, their ranges and how to read them."""

import math
from typing import NamedTuple


class Metric(NamedTuple):
    label: str
    meaning: str = ""  # a sentence for the foot of a table
    lowest: float = -math.inf
    highest: float = math.inf


_RANKS = "is 0.5 for a coin toss and 1 for a perfect ranking."
_ERRORS = "and the log loss measure the error of the probabilities, so lower is better."
_SLOPE = "A calibration slope below 1 means that the {} are too extreme, and above 1 too cautious."
_SHIFT = (
    "Calibration in the large is the shift in log odds that would make the mean risk right; it "
    "and the intercept should be near 0."
)

BINARY = {
    "auc": Metric("AUC", f"The AUC {_RANKS}", 0, 1),
    "average_precision": Metric("Average precision", "", 0, 1),
    "brier": Metric("Brier score", f"The Brier score {_ERRORS}", 0, 1),
    "log_loss": Metric("Log loss", "", 0),
    "calibration_in_the_large": Metric("Calibration in the large", _SHIFT),
    "calibration_intercept": Metric("Calibration intercept"),
    "calibration_slope": Metric("Calibration slope", _SLOPE.format("risks")),
}
MULTINOMIAL = {
    "auc": Metric("Mean AUC", f"The AUC of a class against the rest {_RANKS}", 0, 1),
    "accuracy": Metric("Accuracy", "", 0, 1),
    "brier": BINARY["brier"]._replace(highest=2),
    "log_loss": BINARY["log_loss"],
    "calibration_intercept": Metric("Mean calibration intercept"),
    "calibration_slope": Metric("Mean calibration slope", _SLOPE.format("risks")),
}
ORDINAL = {
    "concordance": Metric("Concordance", f"The concordance, like an AUC, {_RANKS}", 0, 1),
    "auc": Metric("Mean AUC", "", 0, 1),
    "ranked_probability_score": Metric(
        "Ranked probability score", f"The ranked probability score {_ERRORS}", 0, 1
    ),
    "log_loss": BINARY["log_loss"],
    "calibration_in_the_large": Metric("Mean calibration in the large", _SHIFT),
    "calibration_intercept": MULTINOMIAL["calibration_intercept"],
    "calibration_slope": MULTINOMIAL["calibration_slope"],
}
CONDITIONAL = {
    "concordance": Metric(
        "Concordance within sets",
        f"The concordance, the chance that a case outranks a control of its set, {_RANKS}",
        0,
        1,
    ),
    "accuracy": Metric("Sets with a case ranked first", "", 0, 1),
    "log_loss": Metric("Log loss of a set", "A lower log loss is better.", 0),
    "calibration_slope": Metric("Calibration slope", _SLOPE.format("odds ratios")),
}
# Of a binary outcome, from `evaluate` only.
FURTHER = {
    "gini": Metric("Gini", "Gini is twice the AUC, less 1."),
    "ks": Metric(
        "Kolmogorov-Smirnov (KS)",
        "KS is the widest gap between the shares of events and of non-events above a threshold.",
    ),
    "observed_expected": Metric(
        "Observed / expected", "The ratio of observed to expected events should be near 1."
    ),
    "ici": Metric(
        "Integrated calibration index",
        "The integrated calibration index is the mean distance between a predicted risk and the "
        "rate observed at that risk.",
    ),
}
