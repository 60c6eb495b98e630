"""Logistic regression: exact by default, and fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from berkson.errors import ConvergenceError, InputError, SeparationWarning

__version__ = "0.3.0"

# Names load on first use: scikit-learn, pandas and Matplotlib each take most of a second to import.
_HOMES = {
    "GradientDescentClassifier": "estimators.descent",
    "LogisticRegression": "estimators.logistic",
    "LogisticRegressionCV": "estimators.logistic_cv",
    "Model": "model.model",
    "Penalty": "model.penalised",
    "ReadOptions": "tables.reading.options",
    "describe": "manuscript.description",
    "Survey": "model.survey_design",
    "evaluate": "assess.evaluation",
    "evaluate_risks": "assess.risks",
    "fit": "model.fitting",
    "from_coefficients": "model.published",
    "load": "model.model",
    "logistic_path": "estimators.path",
    "open_source": "tables.opening",
    "pool": "model.imputation.pooling",
    "population_stability": "assess.population_stability",
    "report": "report_page.page",
    "table": "manuscript.effects",
    "validate": "assess.validation",
}

__all__ = [
    "ConvergenceError",
    "GradientDescentClassifier",
    "InputError",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Model",
    "Penalty",
    "ReadOptions",
    "SeparationWarning",
    "Survey",
    "describe",
    "evaluate",
    "evaluate_risks",
    "fit",
    "from_coefficients",
    "load",
    "logistic_path",
    "open_source",
    "plot",
    "pool",
    "population_stability",
    "report",
    "table",
    "validate",
]

if TYPE_CHECKING:
    from berkson import plot
    from berkson.assess.evaluation import evaluate
    from berkson.assess.population_stability import population_stability
    from berkson.assess.risks import evaluate_risks
    from berkson.assess.validation import validate
    from berkson.estimators.descent import GradientDescentClassifier
    from berkson.estimators.logistic import LogisticRegression
    from berkson.estimators.logistic_cv import LogisticRegressionCV
    from berkson.estimators.path import logistic_path
    from berkson.manuscript.description import describe
    from berkson.manuscript.effects import table
    from berkson.model.fitting import fit
    from berkson.model.imputation.pooling import pool
    from berkson.model.model import Model, load
    from berkson.model.penalised import Penalty
    from berkson.model.published import from_coefficients
    from berkson.model.survey_design import Survey
    from berkson.report_page.page import report
    from berkson.tables.opening import open_source
    from berkson.tables.reading.options import ReadOptions


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("berkson.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'berkson' has no attribute {name!r}")
    if _HOMES[name].startswith("estimators."):
        # From deeper in the call stack, this import can take 14,000 more page faults.
        import sklearn.linear_model  # noqa: F401
    globals()[name] = getattr(import_module(f"berkson.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
