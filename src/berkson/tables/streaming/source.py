"""A source whose cells are spilled, or held by Dask workers, instead of being kept in memory."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from berkson.engine.storage.shards import Shards
from berkson.engine.storage.sums import ByKey, Several
from berkson.tables.reading import cells as convert
from berkson.tables.reading.columns import FactorDigest, Kind, Numbers, TypedTable
from berkson.tables.reading.kinds import Verdict, judge
from berkson.tables.reading.options import CLUSTERS, Conventions, ReadOptions
from berkson.tables.reading.part import Part
from berkson.tables.reading.runs import Inferred
from berkson.tables.reading.source import ReadingKey, Source
from berkson.tables.reading.summary import (
    MOST_TEXTS,
    Form,
    TextCounts,
    is_refused,
    most_texts,
    needs_texts,
)
from berkson.tables.reading.values import hashed, read_as
from berkson.tables.streaming.digests import NumbersDigest
from berkson.tables.streaming.pieces import Piece

_MANY_LEVELS = 5_000


class StreamedSource(Source, ABC):
    """`inspect` and `read` give digests of the columns, and `tables` gives their rows."""

    is_streamed = True
    _pieces: Shards[Piece]

    def __init__(self, parts: list[Part], options: ReadOptions, paths: Sequence[Path] = ()) -> None:
        super().__init__(parts, options, paths)
        self._places: dict[int, str] = {}  # of the rows that have problems
        self._as_text: dict[str, bool] = {}  # the columns in the pieces, and if they are unparsed
        self._conventions_of: dict[str, Conventions] = {}

    @abstractmethod
    def _read_pieces(self, names: dict[str, bool]) -> Shards[Piece]: ...

    def fits_in_memory(self, n_columns: int | None = None, copies: int = 1) -> bool:
        return False

    def load(self, names: list[str], as_text: Collection[str] = ()) -> TypedTable:
        wanted = dict.fromkeys(names, False) | self._as_text | dict.fromkeys(as_text, True)
        if self._rows is not None and wanted == self._as_text:
            return self._rows
        pieces = self._read_pieces(wanted)
        outlines = pieces.map(_outline)
        self._pieces = pieces.subset(i for i, outline in enumerate(outlines) if len(outline.rows))
        self._outlines = [outline for outline in outlines if len(outline.rows)]
        self.require_rows(n_rows := sum(len(outline.rows) for outline in outlines))
        for notice in (notice for outline in outlines for notice in outline.notices):
            self.note(notice)
        self._as_text, self._rows = wanted, TypedTable({}, n_rows, self._places.__getitem__)
        return self._rows

    def pieces_of(self, table: TypedTable, cluster: str | None) -> Shards[TypedTable]:
        kinds = {name: column.kind for name, column in table.columns.items() if name != cluster}
        return self.tables(kinds, cluster)

    def tables(self, kinds: Mapping[str, Kind], cluster: str | None = None) -> Shards[TypedTable]:
        own = {name: self.resolve(name) for name in [*kinds, *filter(None, [cluster])]}
        self.load(list(own.values()))
        factors = [own[name] for name, kind in kinds.items() if kind.levels is not None]
        self.load([], [name for name in factors if self._has_lost_text(name, for_names=True)])
        readers = {name: self._reader(own[name], kind) for name, kind in kinds.items()}
        # Numbers that are still text take far longer to parse than to store.
        is_slow = any("text" in self._forms(own[n]) for n, k in kinds.items() if not k.levels)
        if cluster is not None and cluster not in kinds:
            labels = self.inspect({cluster: CLUSTERS})[cluster]
            assert isinstance(labels, FactorDigest)
            readers[cluster] = self._reader(own[cluster], labels.kind)
            if not labels.is_complete:
                readers[cluster] = partial(_hashed, own[cluster], self._common_conventions)
                is_slow = True
        tables = self._pieces.apply(_table, readers)
        # So are many levels to look up. Their names are not stored with every piece.
        large = {n: kind for n, kind in kinds.items() if len(kind.levels or ()) > _MANY_LEVELS}
        if not (is_slow or large):
            return tables
        bare = tables.apply(_with_kinds, dict.fromkeys(large, Kind(())))
        return bare.kept().apply(_with_kinds, large)

    def _infer(self, keys: list[ReadingKey], n_rows: int) -> list[Inferred]:
        forms = {name: self._forms(name) for name, _ in keys}
        texts = [(name, use) for name, use in keys if needs_texts(forms[name], use)]
        # Seldom, some pieces were parsed before others showed that the text is needed.
        self.load([], [name for name, use in texts if self._has_lost_text(name, use.categorical)])
        counted = [key for key in texts if not is_refused(forms[key[0]], key[1])]
        tallies = dict.fromkeys(texts, TextCounts())
        tallies |= self._tallies({key: most_texts(key[1], math.inf, n_rows) for key in counted})
        # Only a sketch shows whether an undeclared column's many texts repeat, as a factor's do.
        room = {key: most_texts(key[1], 0.95 * tallies[key].n_texts, n_rows) for key in counted}
        cut = (key for key in counted if not tallies[key].is_complete)
        tallies |= self._tallies({key: room[key] for key in cut if room[key] > tallies[key].most})
        common = self._common_conventions
        verdicts = {key: judge(forms[key[0]], tallies.get(key), common, key[1]) for key in keys}
        numeric = {key: each for key, each in verdicts.items() if not each.digest}
        self._conventions_of |= {name: each.conventions for (name, _), each in numeric.items()}
        digests = self._digests(numeric)
        return [(verdicts[key].digest or digests[key], verdicts[key].remarks) for key in keys]

    def _tallies(self, most: Mapping[ReadingKey, int]) -> dict[ReadingKey, TextCounts]:
        wanted = [(name, room) for (name, _), room in most.items()]
        return dict(zip(most, self._pieces.map_sum(_tallies, wanted) if most else [], strict=True))

    def _digests(self, verdicts: Mapping[ReadingKey, Verdict]) -> dict[ReadingKey, Numbers]:
        readers = [self._reader(name, verdict.kind) for (name, _), verdict in verdicts.items()]
        starts = list(accumulate((len(o.rows) for o in self._outlines[:-1]), initial=0))
        each = self._pieces.paired(partial(_digests, readers), starts)
        digests = each.map_sum(Several) if readers else Several()
        for verdict, read, digest in zip(verdicts.values(), readers, digests, strict=True):
            self._places.update(digest.places)
            digest.kind = verdict.kind
            digest.count_distinct = partial(_n_distinct, self._pieces, read, digest.n_present)
        return dict(zip(verdicts, digests, strict=True))

    def _forms(self, name: str) -> set[Form]:
        return {outline.forms[name] for outline in self._outlines}

    def _has_lost_text(self, name: str, for_names: bool) -> bool:
        kept = [each.keeps_names[name] for each in self._outlines if name in each.keeps_names]
        return not all(kept) if for_names else bool(kept)

    def _reader(self, name: str, kind: Kind) -> Callable[[Piece], Any]:
        conventions = self._conventions_of.get(name, self._common_conventions)
        return lambda piece: read_as(piece.cells[name], kind, conventions)


def _outline(piece: Piece) -> Piece:
    """The piece without its cells."""
    return Piece(range(len(piece.rows)), "", piece.notices, {}, piece.forms, piece.keeps_names)


def _tallies(piece: Piece, wanted: list[tuple[str, int]]) -> Several:
    tallies = Several(TextCounts.of(convert.distinct_texts(piece.cells[n]), k) for n, k in wanted)
    for (name, _), tally in zip(wanted, tallies, strict=True):
        if name in piece.keeps_names:
            tally += TextCounts(piece.cells[name].markers)
    return tallies


def _digests(readers: list[Any], piece: Piece, start: int) -> list[NumbersDigest]:
    return [NumbersDigest.of(read(piece), piece.place, start) for read in readers]


def _n_distinct(pieces: Shards[Piece], read: Any, n_present: int) -> int:
    """Exact if it is small. If none of the smallest values repeats, none is taken to."""
    values, counts = pieces.apply(read).map_sum(_smallest).result()
    return n_present if counts.max() == 1 else len(values)


def _smallest(column: Numbers) -> ByKey:
    values = column.values[~column.missing]
    return ByKey(values, np.ones(len(values)), MOST_TEXTS)


def _table(piece: Piece, readers: Mapping[str, Any]) -> TypedTable:
    columns = {name: read(piece) for name, read in readers.items()}
    return TypedTable(columns, len(piece.rows), Piece(piece.rows, piece.where).place, is_piece=True)


def _with_kinds(table: TypedTable, kinds: Mapping[str, Kind]) -> TypedTable:
    changed = {name: replace(table[name], kind=kind) for name, kind in kinds.items()}
    return replace(table, columns=table.columns | changed)


def _hashed(name: str, conventions: Conventions, piece: Piece) -> Numbers:
    return hashed(piece.cells[name], conventions)
