"""Writing a stream of Arrow tables as CSV, Parquet or JSON."""

import csv
import gzip
import io
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from berkson.errors import InputError
from berkson.manuscript.spreadsheets import any_match, inert
from berkson.output import check_extension, writing
from berkson.tables.reading.arrow_arrays import from_strings
from berkson.tables.reading.cells import is_text, to_strings

_PARQUET = (".parquet", ".pq")
_DELIMITED = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz")
_JSON = (".json", ".json.gz")


def check_format(path: Path | None, as_json: bool) -> None:
    if path and path.name.lower().endswith(_JSON) and not as_json:
        raise InputError(f"To write JSON to {path}, add --json.")
    if as_json:
        check_extension(path, "the output of --json", _JSON)
    else:
        check_extension(path, "predictions", _DELIMITED + _PARQUET)


def with_kept(kept: dict[str, Any], columns: dict[str, Any]) -> Any:
    if clash := columns.keys() & kept:
        raise InputError(f"Cannot keep {min(clash)!r}: the output has a column of that name.")
    return pa.table(kept | columns)


def write_tables(
    tables: Iterator[Any], path: Path | None, json_head: dict[str, Any] | None
) -> None:
    """Write to `path`, in the format that it names, or to standard output.

    With `json_head`, write that object with the rows added under "predictions".
    """
    name = path.name.lower() if path else ""
    first = next(tables)  # Most errors surface here, before anything is written.
    everything = chain([first], tables)
    if path and name.endswith(_PARQUET):
        _write_parquet(everything, first.schema, path)
        return
    with _opened(path) as sink:
        if json_head is not None:
            _write_json(everything, json_head, sink)
        else:
            separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
            _write_csv(everything, first.column_names, separator, sink)


@contextmanager
def _opened(path: Path | None) -> Iterator[Any]:
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
        return
    with writing(path) as file:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile(path.stem, "wb", compresslevel=3, fileobj=file) as zipped:
                yield zipped
        else:
            yield file


def _write_parquet(tables: Iterable[Any], schema: Any, path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    with writing(path) as file, ParquetWriter(file, schema) as writer:
        for table in tables:
            try:
                writer.write_table(table.cast(schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise InputError(
                    f"A kept column changes its type between the files ({error}). Write CSV."
                ) from error


def _write_json(tables: Iterable[Any], head: dict[str, Any], sink: Any) -> None:
    sink.write(json.dumps({**head, "predictions": []}).removesuffix("]}").encode())
    lead = "\n"
    for table in tables:
        if table.num_rows:
            rows = pa.table([*map(_finite, table.columns)], table.column_names).to_pylist()
            sink.write((lead + json.dumps(rows, default=str)[1:-1]).encode())
            lead = ",\n"
    sink.write(b"\n]}\n")


def _finite(column: Any) -> Any:
    """JSON has no NaN or infinity."""
    is_float = pa.types.is_floating(column.type)
    return (
        pc.if_else(pc.is_finite(column), column, pa.nulls(1, column.type)[0])
        if is_float
        else column
    )


def _write_csv(tables: Iterable[Any], names: list[str], separator: str, sink: Any) -> None:
    header = io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(
        inert(from_strings(names)).to_pylist()
    )
    sink.write(header.getvalue().encode())
    for table in tables:
        columns = [_for_csv(column) for column in table.columns]
        # Arrow quotes either all text or none. Some spreadsheets split unquoted text at semicolons.
        needs_quotes = any(is_text(column) and any_match(column, '[,;"\t\n]') for column in columns)
        options = pyarrow.csv.WriteOptions(
            include_header=False,
            delimiter=separator,
            quoting_style="needed" if needs_quotes else "none",
        )
        buffer = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.table(columns, names), buffer, options)
        sink.write(buffer.getvalue())
        sink.flush()


def _for_csv(column: Any) -> Any:
    if pa.types.is_integer(column.type):
        return column
    # Arrow would write a long identifier that is stored as a float with an exponent.
    if pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) < 1e9:
        return column
    return inert(to_strings(column))
