"""Where streamed cells come from: files, read here or by Dask workers, and Dask frames."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from berkson.engine.storage.shards import Shards
from berkson.engine.storage.spill import Loader, LocalShards, Spill
from berkson.engine.threads import parallel_map, stop_if_cancelled
from berkson.errors import InputError
from berkson.progress import track
from berkson.tables.reading.frames import PandasFrame
from berkson.tables.reading.options import Conventions, ReadOptions
from berkson.tables.reading.part import Part
from berkson.tables.reading.source import Source
from berkson.tables.streaming.pieces import Piece, piece_of, regrouped
from berkson.tables.streaming.source import StreamedSource

_PIECE_ROWS = 1_000, 65_536
_PIECE_CELLS = 2_000_000
_BYTES_PER_CELL = 200  # at the peak, over all the threads' copies of a piece


@dataclass(frozen=True)
class _File:
    part: Part
    path: Path
    where: str
    stamp: tuple[int, ...] | None
    conventions: Conventions

    def check_unchanged(self) -> None:
        if _stamp(self.path) != self.stamp:
            raise InputError(
                f"{self.part.title} changed, or went missing, while it was in use. Run again once "
                "nothing is writing to it, and where every worker can read it."
            ) from None


class StreamedFiles(StreamedSource):
    """Parquet or delimited files. On a cluster, each is read and kept by one worker."""

    def __init__(self, source: Source, connect: Callable[[], Any] | None = None) -> None:
        super().__init__(source.parts, source.options, source.paths)
        self._connect = connect and cache(connect)
        self._files = [
            _File(part, path, self._where(part), _stamp(path), self._written_in(part))
            for part in self.parts
            if (path := part.stream_from)
        ]

    def _why(self) -> str:
        on_cluster = "These are on a cluster: leave out --scheduler and --workers."
        return super()._why() if self._connect is None else on_cluster

    def check_unchanged(self) -> None:
        for file in self._files:
            file.check_unchanged()

    def _read_pieces(self, names: dict[str, bool]) -> Shards[Piece]:
        for part in self.parts:  # a column that the last file lacks, before the first is read
            part.header.positions(list(names))
        cells = min(_PIECE_CELLS, self.memory // _BYTES_PER_CELL)
        n_rows = min(max(cells // len(names), _PIECE_ROWS[0]), _PIECE_ROWS[1])
        read = partial(_read_file, names, n_rows)
        if self._connect is not None:
            from berkson.engine.storage.cluster import ClusterShards

            return ClusterShards.generated(self._connect(), read, self._files)
        spill = Spill()

        def store(file: _File) -> list[Loader]:
            return [spill.put(piece) for piece in track(read(file), f"Reading {file.part.title}")]

        stored = parallel_map(store, self._files)
        pa.default_memory_pool().release_unused()  # the fit has no use for what Arrow would keep
        return LocalShards((each,) for loaders in stored for each in loaders)


class DaskFrame(StreamedSource):
    def __init__(self, frame: Any, options: ReadOptions) -> None:
        import pandas as pd

        header = PandasFrame(pd.DataFrame(columns=frame.columns))
        super().__init__([header], options)
        self.frame, self.index = frame, None
        self._keys = dict(zip(header.names, header.keys, strict=True))

    def _why(self) -> str:
        return "These are in a Dask frame: pass its compute(), or that of a sample of it."

    def _read_pieces(self, names: dict[str, bool]) -> Shards[Piece]:
        from dask.delayed import delayed

        from berkson.engine.storage.cluster import shards_of

        partitions = self.frame[[self._keys[name] for name in names]].to_delayed()
        read = delayed(partial(_read_partition, names, self._common_conventions), pure=False)
        return shards_of([read(*each) for each in enumerate(partitions)], self.memory // 4)


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _read_file(names: dict[str, bool], n_rows: int, file: _File) -> Iterator[Piece]:
    """The file's pieces, then an empty one that carries its notices."""
    part = file.part
    try:
        batches = part.batches(part.header.positions(list(names)), every_row=False)
        for batch in regrouped(batches, n_rows):
            stop_if_cancelled()
            yield piece_of(batch, names, file.where, file.conventions)
    except InputError:
        file.check_unchanged()  # the likelier cause
        raise
    file.check_unchanged()
    yield Piece((), file.where, part.notices)


def _read_partition(
    names: dict[str, bool], conventions: Conventions, number: int, frame: Any
) -> Piece:
    if not len(frame):
        return Piece((), "")
    part = PandasFrame(frame)
    (batch,) = part.batches(part.header.positions(list(names)), every_row=False)
    return piece_of(batch, names, f" of partition {number}", conventions)
