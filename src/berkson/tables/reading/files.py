"""From a path, a glob, a folder or standard input to the parts that read it."""

import os
import sys
from pathlib import Path

from berkson.errors import InputError
from berkson.tables.reading import folders
from berkson.tables.reading.delimited import Delimited
from berkson.tables.reading.file import DECOMPRESSORS, File, Spool
from berkson.tables.reading.libsvm import Libsvm, looks_like_libsvm
from berkson.tables.reading.options import ReadOptions
from berkson.tables.reading.part import Part
from berkson.tables.reading.typed_files import ArrowIpc, Parquet, StatisticsFile

_STANDARD_INPUT = Path("/dev/stdin")  # never opened: it keeps a redirected file from being replaced
_UNPACKING = 5  # a usual ratio of compression

FORMATS = {
    **dict.fromkeys(["csv", "tsv", "tab"], "delimited"),
    **dict.fromkeys(["xlsx", "xlsm", "xlsb", "xls", "ods", "excel"], "workbook"),
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["feather", "arrow", "arrows", "ipc"], "arrow"),
    "dta": "dta",
    "sav": "sav",
    "zsav": "sav",
    "sas7bdat": "sas7bdat",
    "xpt": "xport",
    **dict.fromkeys(["libsvm", "svm", "svmlight"], "libsvm"),
}


def open_files(name: str, options: ReadOptions) -> tuple[list[Part], list[Path]]:
    """A part for each file, and the files' paths."""
    if options.format and _split_suffix(f".{options.format}")[0] not in FORMATS:
        raise InputError(f"Unknown format {options.format!r}. Use one of {', '.join(FORMATS)}.")
    name = os.path.expanduser(name)
    try:
        if name == "-":
            return [_open(_STANDARD_INPUT, "standard input", options)], [_STANDARD_INPUT]
        if os.path.exists(name) and not os.path.isdir(name):
            return [_open(Path(name), Path(name).name, options)], [Path(name)]
        root, paths, passed = folders.discover(name, _names_data)
        if not paths and options.format:  # Hive's parts have no extension
            root, paths, passed = folders.discover(name, lambda path: True)
        if not paths:
            raise InputError(
                f"The folder {name} holds no data files. If they have no extension, give --format."
                if os.path.isdir(name)
                else f"There is no file {name}."
            )
        keys = [folders.partitions(path, root) for path in paths]
        parts = [
            _open(path, "/".join([*key, path.name]), options)
            for path, key in zip(paths, keys, strict=True)
        ]
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from error
    if passed:
        parts[0].note(
            f"Passed over {len(passed):,} of the files, such as {passed[0].name}, as empty, "
            "hidden or in another folder."
        )
    return folders.with_partition_columns(parts, keys), paths


def _names_data(path: Path) -> bool:
    return _split_suffix(path.name)[0] in FORMATS


def _open(path: Path, title: str, options: ReadOptions) -> Part:
    extension, compression = _split_suffix(f".{options.format}" if options.format else path.name)
    format = FORMATS.get(extension)
    compression = compression or _split_suffix(path.name)[1]
    if options.sheet is not None and format != "workbook":
        raise InputError(f"--sheet is for workbooks, and {title} is not one.")
    if compression and format not in (None, "delimited", "libsvm"):
        raise InputError(f"Unpack {title} first: only text files can be read compressed.")
    spool = _spool(path)
    # A Dask worker has another working directory. A spool has no path, and cannot change.
    file = File(
        Path("-") if spool else path.absolute(), title, compression, options.encoding, spool
    )
    part = _part(file, format, options)
    swelling = part.swelling * (_UNPACKING if compression or format == "workbook" else 1)
    part.n_bytes = part.n_bytes or int(file.size * swelling)
    return part


def _part(file: File, format: str | None, options: ReadOptions) -> Part:
    if format == "workbook":
        from berkson.tables.reading.workbook import Workbook

        return Workbook(file, options)
    if format == "parquet":
        return Parquet(file)
    if format == "arrow":
        return ArrowIpc(file)
    if format == "libsvm" or (format is None and looks_like_libsvm(file)):
        return Libsvm(file)
    if format is None or format == "delimited":
        return Delimited(file, options, may_be_space=format is None)
    return StatisticsFile(file, format)


def _split_suffix(name: str) -> tuple[str, str | None]:
    """The extension that names the format, and the one that names the compression."""
    suffixes = ["", "", *name.lower().split(".")[1:]]
    return (suffixes[-2], suffixes[-1]) if suffixes[-1] in DECOMPRESSORS else (suffixes[-1], None)


def _spool(path: Path) -> Spool | None:
    """A pipe can be read only once, so it is copied."""
    if path == _STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("Nothing is piped to standard input. Give the name of a file.")
        return Spool(sys.stdin.buffer)
    if not path.is_fifo():
        return None
    with path.open("rb") as pipe:
        return Spool(pipe)
