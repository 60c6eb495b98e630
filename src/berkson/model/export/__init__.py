"""Writing a model as SQL, ONNX, Python or a calculator, none of which needs Berkson to score.

Scoring is lowered once into a graph (lowering.py), and each target only prints that.
"""

from importlib.util import find_spec
from pathlib import Path

from berkson.errors import InputError, install_hint
from berkson.model.export import programs, sql
from berkson.model.export.lowering import lower
from berkson.model.fitted import Fitted
from berkson.output import PathLike, check_output, writing

# The most coefficients, levels and groups' effects that a target takes.
_MOST_NUMBERS = {".sql": 1_000_000, ".onnx": 20_000_000, ".py": 20_000_000, ".html": 500_000}
_MOST_TRANSLATED = 50_000
_MOST_CLASSES = 1_000
_MOST_TERMS = 200_000


def export(model: Fitted, path: PathLike, dialect: str | None = None) -> None:
    target = Path(path).suffix.lower()
    if target not in _MOST_NUMBERS:
        raise InputError(f"Cannot export to {path}. End its name with .sql, .onnx, .py or .html.")
    if dialect is not None:
        if target != ".sql":
            raise InputError(f"A dialect is for .sql files, and not for {target}. Drop it.")
        dialect = str(dialect).lower().replace("postgresql", "postgres")
    most = _MOST_NUMBERS[target]
    if dialect not in sql.NATIVE:
        _require("sqlglot", f"The dialect {dialect!r}", "sql")
        from sqlglot.dialects.dialect import Dialects

        if dialect not in (known := sorted(each.value for each in Dialects if each.value)):
            raise InputError(f"The dialect {dialect!r} is unknown. Choose from {', '.join(known)}.")
        most = _MOST_TRANSLATED
    check_output(path)
    _refuse_inexpressible(model, target, most)
    if target == ".onnx":
        _require("onnx", "Writing ONNX", "onnx")
        from berkson.model.export import onnx_graph

        content = onnx_graph.write(lower(model))
    elif target == ".sql":
        content = sql.write(lower(model), dialect)
    else:
        content = programs.write(lower(model), is_page=target == ".html")
    with writing(path) as file:
        file.write(content)


def _require(package: str, what: str, extra: str) -> None:
    if find_spec(package) is None:
        raise InputError(f"{what} needs {package}. {install_hint(extra)}")


def _refuse_inexpressible(model: Fitted, target: str, most: int) -> None:
    design = model.design
    if design.sparse_columns:
        raise InputError(
            "A model of a LIBSVM file has no named columns, so it cannot be exported. Fit "
            "LogisticRegression to the matrix, and use its to_sklearn()."
        )
    if model.recipe.is_conditional and target != ".sql":
        raise InputError(
            f"With strata(), a row's share depends on the other rows of its set, which {target} "
            "cannot express. Export it as .sql."
        )
    effects = [each.effects for each in model.groups.factors] if model.groups else []
    n_numbers = model.scoring_coef.size + sum(each.values.size for each in effects if each)
    n_numbers += int((model.null_space.relations != 0).sum()) if model.null_space else 0
    # Each aliased column and each separating direction has a linear function of its own.
    edges = None if model.separation is None else model.separation.edges
    n_sums = len(model.scoring_coef) * (1 if edges is None else 1 + len(edges)) + len(model.aliased)
    n_terms = n_sums * sum(run.n_numbers for run in design.runs)
    for count, limit, what in [
        (model.outcome.n_classes, _MOST_CLASSES, "classes"),
        (n_numbers, most, "coefficients and groups' effects"),
        (n_terms, _MOST_TERMS, "terms over all its classes and aliased columns"),
    ]:
        if count > limit:
            raise InputError(
                f"This model has {count:,} {what}, and its export to {target} takes {limit:,}. "
                "Use fewer, as with C(x, min_count=20), or score it with `berkson predict`."
            )
