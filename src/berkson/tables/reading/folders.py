"""The data files of a folder or glob, and the partition columns that their paths hold."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from berkson.errors import InputError
from berkson.tables.reading.names import Header
from berkson.tables.reading.part import Batch, Part

# _SUCCESS, _temporary, hidden checksums, and the lock files of open workbooks.
_HIDDEN = (".", "_", "~")
_TABLE_FORMATS = {
    "_delta_log": "a Delta",
    "metadata/*.metadata.json*": "an Iceberg",
    ".hoodie": "a Hudi",
}


def discover(name: str, names_data: Callable[[Path], bool]) -> tuple[Path, list[Path], list[Path]]:
    """The folder at which a folder or glob starts, the files to read, and those passed over."""
    if os.path.isdir(name):
        root = Path(name)
        found = list(filter(names_data, _files_under(root)))
        # Other folders beside the data, such as old copies, are no part of it.
        files = [path for path in found if all(map(_is_partition, _folders(path, root)))] or found
    else:
        # The folder that exists is no pattern, though its name may hold brackets.
        root = next(filter(Path.is_dir, Path(name).parents), Path())
        pattern, found = Path(*Path(name).parts[len(root.parts) :]), []
        for match in map(root.joinpath, glob.glob(str(pattern), root_dir=root, recursive=True)):
            if match.is_file():
                found.append(match)
            elif _is_partition(match.name) or names_data(match):  # as Spark's out.parquet/ does
                found += filter(names_data, _files_under(match))
        hidden = tuple(set(_HIDDEN) - {step[0] for step in pattern.parts})
        files = [
            p for p in found if not any(s.startswith(hidden) for s in p.parts[len(root.parts) :])
        ]
    _refuse_table_formats({root, *(path.parent for path in files)})
    # Spark writes an empty file for a task that had no rows.
    files = [path for path in files if path.stat().st_size] or files
    passed = sorted(filter(names_data, set(found) - set(files)))
    return root, sorted(set(files), key=lambda path: path.parts), passed  # on Windows too, by case


def _files_under(folder: Path) -> list[Path]:
    from pyarrow import dataset

    # With a schema given, no file is opened, so they may be of any format.
    found = dataset.dataset(folder.absolute(), pa.schema([]), ignore_prefixes=list(_HIDDEN))
    return [folder / os.path.relpath(path, folder.absolute()) for path in found.files]


def _refuse_table_formats(folders: set[Path]) -> None:
    for folder in {above for each in folders for above in (each.resolve() / "_").parents}:
        for marker, table in _TABLE_FORMATS.items():
            if glob.glob(marker, root_dir=folder):
                raise InputError(
                    f"The folder {folder.name} is {table} table, whose files also hold rows that "
                    "were deleted or replaced. Read it with that format's own library and pass the "
                    "frame, or export it to Parquet."
                )


def _folders(path: Path, root: Path) -> tuple[str, ...]:
    return path.parts[len(root.parts) : -1]


def _is_partition(folder: str) -> bool:
    return "=" in folder[1:]


def partitions(path: Path, root: Path) -> list[str]:
    """The folders below `root` that are named as Hive does it: column=value."""
    return list(filter(_is_partition, _folders(path, root)))


def with_partition_columns(parts: list[Part], folders: list[list[str]]) -> list[Part]:
    pairs = ([step.split("=", 1) for step in steps] for steps in folders)
    rows = [{unquote(name): unquote(value) for name, value in each} for each in pairs]
    names = dict.fromkeys(name for row in rows for name in row)
    if not names or parts[0].is_sparse:
        return parts
    columns = {name: _partition_values([row.get(name) for row in rows]) for name in names}
    return [
        _Partition(part, {name: column[at] for name, column in columns.items()})
        for at, part in enumerate(parts)
    ]


def _partition_values(texts: list[str | None]) -> Any:
    """Numbers or booleans if all are, as they were before they were written. 007 stays text."""
    values = [None if text in ("", "__HIVE_DEFAULT_PARTITION__") else text for text in texts]
    array = pa.array(values, pa.string())
    if not any(re.match(r"\+|0[0-9x]", text) for text in values if text):
        for kind in (pa.int64(), pa.float64(), pa.bool_()):
            try:
                return array.cast(kind)
            except pa.ArrowInvalid:
                continue
    return array


class _Partition(Part):
    """A file, and the columns that it leaves to its path."""

    def __init__(self, part: Part, values: dict[str, Any]) -> None:
        self.part, self.title, self.notices = part, part.title, part.notices
        self.decimal, self.has_types = part.decimal, part.has_types
        self.stream_from, self.n_bytes, self.labels = part.stream_from, part.n_bytes, part.labels
        added = [name for name in values if not part.header.matches(name)]
        self.values = {at: values[name] for at, name in enumerate(added, len(part.header.names))}
        self.names = [*part.names, *added]
        self.header = Header([*part.header.names, *added], part.title)

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        for batch in self.part.batches([p for p in positions if p not in self.values], every_row):
            stored, n_rows = iter(batch.cells), len(batch.rows)
            cells = [
                pa.repeat(self.values[at], n_rows) if at in self.values else next(stored)
                for at in positions
            ]
            yield replace(batch, cells=cells)
