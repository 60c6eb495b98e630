"""The one way in for data, and the choice between holding its rows and streaming them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any

from berkson.engine.storage.memory import parse_memory
from berkson.engine.threads import thread_budget
from berkson.errors import InputError
from berkson.tables.reading.files import open_files
from berkson.tables.reading.frames import frame_part
from berkson.tables.reading.options import ReadOptions
from berkson.tables.reading.source import Source
from berkson.tables.streaming.places import DaskFrame, StreamedFiles

_MEMORY_PER_THREAD = 350e6


def open_source(data: Any, options: ReadOptions | None = None) -> Source:
    """Open a frame, a path, a glob, a folder, or "-" for standard input, and read its header."""
    if isinstance(data, Source):
        return data
    options = options or ReadOptions()
    if isinstance(data, str | os.PathLike):
        parts, paths = open_files(os.fspath(data), options)
        return Source(parts, options, paths)
    if is_dask_frame(data):
        return DaskFrame(data, options)
    return Source([frame_part(data)], options)


def is_dask_frame(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__") and hasattr(data, "iloc")


def with_memory(data: Any, memory: object) -> Source:
    source = open_source(data)
    if memory is None:
        return source
    source = copy(source)
    source.options = replace(source.options, memory=parse_memory(memory))
    return source


def placed(
    source: Source, n_columns: int | None, connect: Callable[[], Any] | None = None
) -> Source:
    """`source`, or a streamed one if so many of its columns (None: all) would not fit in memory.

    With `connect`, which gives a Dask client, its workers read the files and keep the rows.
    """
    if source.is_streamed or (connect is None and source.fits_in_memory(n_columns)):
        return source
    if (unfit := next((part for part in source.parts if not part.stream_from), None)) is None:
        return StreamedFiles(source, connect)
    if connect is None and source.options.memory is None:
        return source  # nobody set a limit, and the estimate is too rough to refuse on
    otherwise = "raise --memory" if connect is None else "leave out --scheduler and --workers"
    raise InputError(
        f"{unfit.title} cannot stream, as only Parquet and delimited text files can. "
        f"Convert it to one of those, or {otherwise}."
    )


@contextmanager
def in_use(source: Source) -> Iterator[None]:
    """Holds the threads to what the memory allows, and vouches that no streamed file changed."""
    allowed = max(1, int(source.memory // _MEMORY_PER_THREAD)) if source.is_streamed else None
    with thread_budget(allowed):
        yield
    source.check_unchanged()
