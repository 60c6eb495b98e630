"""From a path, a glob, a folder or standard input to the parts that read it."""

import atexit
import glob
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import IO

from berkson.errors import InputError
from berkson.tables.reading.delimited import Delimited
from berkson.tables.reading.frames import ArrowTable
from berkson.tables.reading.libsvm import Libsvm, looks_like_libsvm
from berkson.tables.reading.options import ReadOptions
from berkson.tables.reading.part import Part
from berkson.tables.reading.text import DECOMPRESSORS, TextFile
from berkson.tables.reading.typed_files import Parquet, StatisticsFile, read_feather

STANDARD_INPUT = Path("/dev/stdin")
_UNPACKING = 5  # a usual ratio of compression

FORMATS = {
    **dict.fromkeys(["csv", "tsv", "tab"], "delimited"),
    **dict.fromkeys(["xlsx", "xlsm", "xlsb", "xls", "ods", "excel"], "workbook"),
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["feather", "arrow"], "feather"),
    **dict.fromkeys(["dta", "sav", "zsav"], "statistics"),
    **dict.fromkeys(["libsvm", "svm", "svmlight"], "libsvm"),
}


def find_files(name: str) -> list[Path]:
    if name == "-":
        return [STANDARD_INPUT]
    name = os.path.expanduser(name)
    if os.path.isdir(name):
        # Writers of partitioned data leave _SUCCESS and hidden checksum files beside the parts.
        found = [p for p in Path(name).iterdir() if p.name[0] not in "._~" and names_data(p)]
        if not found:
            raise InputError(
                f"The folder {name} holds no data files. For those in folders within it, give a "
                'glob such as "data/**/*.parquet".'
            )
        return sorted(found)
    if os.path.exists(name):
        return [Path(name)]
    if found := [Path(match) for match in glob.glob(name, recursive=True) if os.path.isfile(match)]:
        return sorted(found)
    raise InputError(f"There is no file {name}.")


def names_data(path: Path) -> bool:
    return _split_suffix(path.name)[0] in FORMATS


def open_file(path: Path, options: ReadOptions) -> Part:
    title = "standard input" if path == STANDARD_INPUT else path.name
    extension, compression = _split_suffix(f".{options.format}" if options.format else path.name)
    format = FORMATS.get(extension)
    if options.format and not format:
        raise InputError(f"Unknown format {options.format!r}. Use one of {', '.join(FORMATS)}.")
    compression = compression or _split_suffix(path.name)[1]
    if options.sheet is not None and format != "workbook":
        raise InputError(f"--sheet is for workbooks, and {title} is not one.")
    if compression and format not in (None, "delimited", "libsvm"):
        raise InputError(f"Unpack {title} first: only text files can be read compressed.")
    try:
        path = _rereadable(path).absolute()  # a Dask worker has another working directory
        part = _open(path, title, extension, compression, options)
        is_packed = compression or format == "workbook"
        swelling = part.swelling * (_UNPACKING if is_packed else 1)
        part.n_bytes = part.n_bytes or int(path.stat().st_size * swelling)
        return part
    except OSError as error:
        raise InputError(f"Cannot read {title}: {error.strerror or error}.") from error


def _open(
    path: Path, title: str, extension: str, compression: str | None, options: ReadOptions
) -> Part:
    format = FORMATS.get(extension)
    if format == "workbook":
        from berkson.tables.reading.workbook import Workbook

        return Workbook(path, title, options)
    if format == "parquet":
        return Parquet(path, title)
    if format == "feather":
        return ArrowTable(read_feather(path, title), title)
    if format == "statistics":
        return StatisticsFile(path, title, extension, options)
    file = TextFile(path, title, compression, options.encoding)
    if format == "libsvm" or (format is None and looks_like_libsvm(file)):
        return Libsvm(file)
    return Delimited(file, options, may_be_space=format is None)


def _split_suffix(name: str) -> tuple[str, str | None]:
    """The extension that names the format, and the one that names the compression."""
    suffixes = ["", "", *name.lower().split(".")[1:]]
    return (suffixes[-2], suffixes[-1]) if suffixes[-1] in DECOMPRESSORS else (suffixes[-1], None)


def _rereadable(path: Path) -> Path:
    """A pipe can be read only once, so it is copied to a private file that goes at exit."""
    if path == STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("Nothing is piped to standard input. Give the name of a file.")
        return _spool(sys.stdin.buffer)
    if path.is_fifo():
        with path.open("rb") as pipe:
            return _spool(pipe)
    return path


def _spool(stream: IO[bytes]) -> Path:
    descriptor, name = tempfile.mkstemp(prefix="berkson-")
    atexit.register(Path(name).unlink, missing_ok=True)
    with open(descriptor, "wb") as copy:
        shutil.copyfileobj(stream, copy)
    return Path(name)
