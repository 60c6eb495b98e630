"""Pictures. Each function takes an optional Matplotlib `ax` and returns the axes it drew on."""

from berkson.plot.assessment import (
    calibration,
    decision_curve,
    precision_recall,
    risk_distribution,
    roc,
    stability,
)
from berkson.plot.boundary import decision_boundary
from berkson.plot.contrasts import contrast
from berkson.plot.descents import cost_history, descent_paths
from berkson.plot.effects import forest, partial_effect
from berkson.plot.groups import caterpillar
from berkson.plot.lessons import convexity, log_loss, sigmoid
from berkson.plot.paths import coefficient_path, cross_validation

__all__ = [
    "calibration",
    "caterpillar",
    "coefficient_path",
    "contrast",
    "convexity",
    "cost_history",
    "cross_validation",
    "decision_boundary",
    "decision_curve",
    "descent_paths",
    "forest",
    "log_loss",
    "partial_effect",
    "precision_recall",
    "risk_distribution",
    "roc",
    "sigmoid",
    "stability",
]
