"""Pictures. Each function takes an optional Matplotlib `ax` and returns the axes it drew on."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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
# The lightest first, so that a picture for a lesson loads nothing of the model or its tables.
_MODULES = (
    "lessons",
    "paths",
    "descents",
    "boundary",
    "groups",
    "effects",
    "contrasts",
    "assessment",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'berkson.plot' has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{each}") for each in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
