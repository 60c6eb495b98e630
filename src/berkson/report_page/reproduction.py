"""How to make the report again."""

import platform
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

from berkson import __version__
from berkson.model.model import Model
from berkson.model.ordinal_scoring import declared
from berkson.model.settings import chosen_covariance
from berkson.output import PathLike
from berkson.present.records import json_ready
from berkson.report_page.layout import Listing, Section


def section(
    model: Model,
    paths: Sequence[PathLike],
    command: Sequence[str] | None,
    options: Mapping[str, Any],
) -> Section:
    lines = [shlex.join(command)] if command else list(_python(model, paths, options))
    libraries = ", ".join(f"{name} {version(name)}" for name in ("NumPy", "SciPy"))
    note = (
        f"This page was made with Berkson {__version__}, Python {platform.python_version()}, "
        f"{libraries}. The same data give the same figures."
    )
    return Section("reproduce", "How to reproduce this", [Listing(lines), note])


def _python(model: Model, paths: Sequence[PathLike], options: Mapping[str, Any]) -> Iterator[str]:
    yield "import berkson"
    # The file's name alone: its folder may name a person or a machine.
    table = repr(Path(paths[0]).name) if len(paths) == 1 else "...  # the table"
    yield f"data = {table}"
    if options.get("external"):
        yield 'model = berkson.load("model.json")'
    else:
        settings = model.settings
        given = _changed(settings)
        if settings.cov == chosen_covariance(
            None, settings.weights, settings.cluster, settings.survey
        ):
            given.pop("cov", None)
        if settings.survey is not None:
            given.pop("weights", None)
        if (outcome := model.outcome).ordered:
            values = declared(outcome).values
            is_own = outcome.values_are != "text" and not outcome.declared
            given["ordered"] = (is_own and list(values) == sorted(values)) or list(values)
        arguments = {name: repr(value) for name, value in given.items()}
        if settings.survey is not None:
            arguments["survey"] = f"berkson.{settings.survey!r}"
        if settings.penalty is not None:
            arguments["penalty"] = f"berkson.Penalty({_keywords(_changed(settings.penalty))})"
        rest = "".join(f", {name}={text}" for name, text in arguments.items() if name != "formula")
        yield f"model = berkson.fit({model.formula!r}, data{rest})"
    yield f'berkson.report(model, data, "report.html"{", " * bool(options)}{_keywords(options)})'


def _changed(record: Any) -> dict[str, Any]:
    """The fields of a dataclass that are not at their defaults."""
    values = {field: getattr(record, field.name) for field in fields(record)}
    return {f.name: value for f, value in values.items() if value not in (f.default, {})}


def _keywords(values: Mapping[str, Any]) -> str:
    texts = {name: "..." if own is ... else repr(json_ready(own)) for name, own in values.items()}
    return ", ".join(f"{name}={text}" for name, text in texts.items())
