"""Saving a model as JSON, and loading one. A file is data only: nothing in it is ever run."""

import hashlib
import json
import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from berkson import __version__
from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.estimability import NullSpace
from berkson.inference.records import Separation
from berkson.model.fitted import Fitted
from berkson.model.format import (
    NAME,
    VERSION,
    Estimability,
    ModelFile,
    Number,
    Profile,
    Relation,
    Separated,
)
from berkson.output import PathLike, check_extension, write_text
from berkson.tables import limits
from berkson.tables.recipe.checks import check_recipe
from berkson.tables.recipe.recipe import Recipe

_LINE = 100
_LEAST_BYTES_PER_NUMBER = 12  # half of a triangular root is zeros; the rest take 20 or more
_one_line = json.JSONEncoder(ensure_ascii=False).encode


def write(model: Fitted, path: PathLike) -> None:
    check_extension(path, "a model")
    root = model.covariance_root
    n_numbers = model.estimates.size + (0 if root is None else root.size)
    what, remedy = "bytes in the model file", "A penalised model has no covariance to store."
    limits.refuse_past(limits.MODEL_FILE_BYTES, n_numbers * _LEAST_BYTES_PER_NUMBER, what, remedy)
    content = msgspec.to_builtins(_to_file(model), enc_hook=lambda scalar: scalar.item())
    content["checksum"] = checksum(json.dumps(content, allow_nan=False))
    # JSON leaves these characters bare, and a terminal would obey them.
    text = re.sub("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]", _escape, _readable(content) + "\n")
    limits.refuse_past(limits.MODEL_FILE_BYTES, len(text.encode()), what, remedy)
    write_text(path, text)


def read(path: PathLike) -> Fitted:
    text = _text_of(Path(path).expanduser())
    try:
        content = json.loads(text, parse_int=float)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a model file, or is damaged: {error}.") from None
    if not isinstance(content, dict) or content.get("format") != NAME:
        raise InputError(f"{path} is not a Berkson model file. Make one with berkson fit -o.")
    version = content.get("version")
    if isinstance(version, float) and version > VERSION:
        raise InputError(
            f"{path} is in model format version {version:g}, which is newer than Berkson "
            f"{__version__} reads (version {VERSION}). Upgrade Berkson to use it."
        )
    try:
        # Decoding, unlike converting `content`, also refuses NaN and numbers beyond float64.
        stored = msgspec.json.decode(text, type=ModelFile)
        if stored.checksum != _digest(content):
            raise InputError("its content does not match its checksum")
        return _from_file(stored)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged or has been edited: {str(error)[:300].rstrip('.')}. "
            "Use an unchanged copy, or fit the model again."
        ) from None


def checksum(text: str) -> str:
    """A digest that survives re-indenting, reordering keys, and writing 1.0 as 1."""
    return _digest(json.loads(text, parse_int=float))


def _digest(content: dict[str, Any]) -> str:
    content.pop("checksum", None)
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _text_of(path: Path) -> str:
    what = f"bytes for a model file in {path}"
    try:
        limits.refuse_past(limits.MODEL_FILE_BYTES, path.stat().st_size, what)
        with path.open(encoding="utf-8-sig") as stream:  # a pipe has no size to check
            return stream.read(limits.MODEL_FILE_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not a model file: those are JSON text in UTF-8.") from None


def _readable(value: Any, indent: str = "") -> str:
    """JSON in which short objects, lists of numbers and items of long lists stay on one line."""
    inner = indent + "  "
    is_list = isinstance(value, list | tuple)
    if not value or not (isinstance(value, dict) or (is_list and not isinstance(value[0], float))):
        return _one_line(value)
    if indent and len(value) < _LINE and len(line := _one_line(value)) + len(inner) <= _LINE:
        return line
    each = partial(_readable, indent=inner) if len(value) < _LINE or not is_list else _one_line
    if is_list:
        return f"[\n{inner}" + f",\n{inner}".join(map(each, value)) + f"\n{indent}]"
    pairs = [f"{_one_line(key)}: {each(part)}" for key, part in value.items()]
    return f"{{\n{inner}" + f",\n{inner}".join(pairs) + f"\n{indent}}}"


def _escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


class _Layout:
    """Converts between (K, 1 + p) arrays and numbers by class and column."""

    def __init__(self, recipe: Recipe) -> None:
        classes = recipe.outcome.classes
        self.classes = classes[1:] if len(classes) == 2 else classes
        self.columns = ("Intercept", *recipe.design.column_names)

    def named(self, array: Array, wanted: Array) -> dict[str, dict[str, Any]]:
        return {
            name: {self.columns[j]: _number(row[j]) for j in np.flatnonzero(mask).tolist()}
            for name, row, mask in zip(self.classes, array.tolist(), wanted, strict=True)
            if mask.any()
        }

    def array(self, named: dict[str, dict[str, Any]], elsewhere: Array | float = 0.0) -> Array:
        array = np.full((len(self.classes), len(self.columns)), elsewhere)
        positions = {column: j for j, column in enumerate(self.columns)}
        for name, numbers in named.items():
            if name not in self.classes or not numbers.keys() <= positions.keys():
                raise InputError(f"the numbers under {name!r} do not match the model's columns")
            values = [math.nan if number is None else float(number) for number in numbers.values()]
            array[self.classes.index(name), [positions[column] for column in numbers]] = values
        return array

    def estimability(self, space: NullSpace) -> Estimability:
        relations = {}
        for own, row, tolerance in zip(
            space.columns, space.relations, space.tolerances, strict=True
        ):
            weights = {self.columns[j]: float(row[j]) for j in np.flatnonzero(row) if j != own}
            relations[self.columns[own]] = Relation(weights, float(tolerance))
        return Estimability(relations, space.means.tolist(), space.scales.tolist())

    def null_space(self, stored: Estimability) -> NullSpace:
        positions, relations = (
            {column: j for j, column in enumerate(self.columns)},
            stored.relations,
        )
        named = set(relations).union(*(relation.weights for relation in relations.values()))
        sizes = {len(stored.means), len(stored.scales), len(positions)}
        if not relations or not named <= positions.keys() or len(sizes) > 1:
            raise InputError("the aliased columns' relations do not match the model's columns")
        rows = np.zeros((len(relations), len(positions)))
        for row, (own, relation) in zip(rows, relations.items(), strict=True):
            weights = relation.weights | {own: -1.0}
            row[[positions[column] for column in weights]] = list(weights.values())
        columns = np.array([positions[own] for own in relations])
        tolerances = np.array([relation.tolerance for relation in relations.values()])
        return NullSpace(columns, rows, tolerances, np.array(stored.means), np.array(stored.scales))


def _number(value: float) -> Number:
    if math.isinf(value):
        return "inf" if value > 0 else "-inf"
    return None if math.isnan(value) else value


def _to_file(model: Fitted) -> ModelFile:
    layout, reported = _Layout(model.recipe), model.reported
    root, found = model.covariance_root, model.separation
    null_root, space = model.covariance_null_root, model.null_space
    differs = model.scoring_coef != np.where(reported, model.estimates, 0.0)
    return ModelFile(
        format="berkson-model",
        version=1,
        written_by=f"berkson {__version__}",
        checksum="",
        settings=model.settings,
        event=model.outcome.positive,
        method=model.method,  # type: ignore[arg-type]
        notices=model.notices,
        coefficients=layout.named(model.estimates, reported),
        scoring_coefficients=layout.named(model.scoring_coef, differs),
        standard_errors=None if root is None else layout.named(model.errors, reported),
        aliased=model.aliased,
        separation=None
        if found is None
        else Separated(
            found.complete,
            found.n_rows,
            layout.named(found.signs, found.signs != 0),
            layout.named(found.direction, found.direction != 0),
            None if found.finite_part is None else layout.named(found.finite_part, reported),
        ),
        profile=None
        if model.profile is None
        else Profile(*(layout.named(part, ~np.isnan(part)) for part in model.profile)),
        statistics=model.statistics,
        rows=model.rows,
        penalty=model.penalty,
        recipe=model.recipe,
        covariance_root=None if root is None else root.tolist(),
        covariance_null_root=None if null_root is None else null_root.tolist(),
        error_df=None if math.isinf(model.error_df) else model.error_df,
        estimability=None if space is None else layout.estimability(space),
        averages_unseen_levels=model.averages_unseen_levels,
        refuses_blank_rows=model.refuses_blank_rows,
    )


def _check_statistics(stored: ModelFile, n_coefficients: int) -> None:
    totals = stored.statistics
    sizes = totals.nobs, totals.log_arrangements - totals.null_loglik, *totals.class_totals
    if (
        len(totals.class_totals) != stored.recipe.outcome.n_classes
        or not all(0 < size < 1e300 for size in sizes)
        or not 0 <= totals.n_parameters <= n_coefficients
        or (totals.n_clusters is None and stored.settings.cov == "cluster")
    ):
        raise InputError("the statistics cannot be those of a fit")


def _from_file(stored: ModelFile) -> Fitted:
    design, n_classes = stored.recipe.design, stored.recipe.outcome.n_classes
    check_recipe(stored.recipe)
    # Counted first, so that a small file cannot ask for a large allocation.
    n_rows = 1 if n_classes == 2 else n_classes - (stored.penalty is None)
    n_coefficients = n_rows * (design.intercept + design.n_columns)
    if sum(map(len, stored.coefficients.values())) != n_coefficients:
        raise InputError("the number of coefficients does not match the terms")
    _check_statistics(stored, n_coefficients)
    if stored.event != stored.recipe.outcome.positive:
        raise InputError("the event is not the outcome's second class")

    layout = _Layout(stored.recipe)
    estimates = layout.array(stored.coefficients)
    scoring_coef = layout.array(stored.scoring_coefficients, estimates)
    if not np.isfinite(scoring_coef).all():
        raise InputError("a coefficient has no finite value for scoring")
    root, null_root = (
        None if rows is None else np.array(rows)
        for rows in (stored.covariance_root, stored.covariance_null_root)
    )
    n_root_rows = 0 if stored.penalty else estimates.size
    if len(stored.covariance_root or ()) != n_root_rows or (
        null_root is not None and not 0 < len(null_root) == n_root_rows
    ):
        raise InputError("the covariance does not match the coefficients")
    if stored.estimability and stored.penalty:
        raise InputError("a penalised model has no aliased columns")
    separation = profile = None
    if found := stored.separation:
        signs, direction = layout.array(found.signs), layout.array(found.direction)
        finite_part = None if found.finite_part is None else layout.array(found.finite_part)
        separation = Separation(found.complete, found.n_rows, signs, direction, finite_part)
    if stored.profile:
        parts = msgspec.structs.astuple(stored.profile)
        profile = np.array([layout.array(part, math.nan) for part in parts])
    return Fitted(
        settings=stored.settings,
        recipe=stored.recipe,
        rows=stored.rows,
        method=stored.method,
        estimates=estimates,
        scoring_coef=scoring_coef,
        covariance_root=root,
        statistics=stored.statistics,
        aliased=stored.aliased,
        separation=separation,
        profile=profile,
        penalty=stored.penalty,
        notices=stored.notices,
        null_space=None if stored.estimability is None else layout.null_space(stored.estimability),
        covariance_null_root=null_root,
        error_df=stored.error_df or math.inf,
        averages_unseen_levels=stored.averages_unseen_levels,
        refuses_blank_rows=stored.refuses_blank_rows,
    )
