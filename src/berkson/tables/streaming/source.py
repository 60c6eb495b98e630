"""A source whose cells are spilled, or held by Dask workers, instead of being kept in memory."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from berkson.engine.storage.shards import Shards
from berkson.engine.storage.sums import Several
from berkson.errors import InputError
from berkson.tables.reading import cells as convert
from berkson.tables.reading.columns import Factor, Kind, Numbers, Table, label
from berkson.tables.reading.kinds import Inferred, infer_texts, read_as
from berkson.tables.reading.numerals import decimal_mark, parse_numeral
from berkson.tables.reading.options import Conventions, ReadOptions
from berkson.tables.reading.part import Part
from berkson.tables.reading.source import ReadingKey, Source
from berkson.tables.streaming import digests
from berkson.tables.streaming.pieces import Piece


class _Outline(NamedTuple):
    n_rows: int
    texts: set[str]
    categories: set[str]
    notices: tuple[str, ...]


class StreamedSource(Source, ABC):
    """`inspect` and `read` give digests of the columns, and `tables` gives their rows."""

    is_streamed = True
    _pieces: Shards[Piece]

    def __init__(self, parts: list[Part], options: ReadOptions, paths: Sequence[Path] = ()) -> None:
        super().__init__(parts, options, paths)
        self._places: dict[int, str] = {}  # of the rows that have problems
        self._conventions_of: dict[str, Conventions] = {}

    @abstractmethod
    def _read_pieces(self, names: list[str]) -> Shards[Piece]: ...

    def fits_in_memory(self, n_columns: int | None = None, copies: float = 1) -> bool:
        return False

    def load(self, names: list[str]) -> Table:
        if self._rows is not None and self._cells.keys() >= set(names):
            return self._rows
        # The cells are in the pieces, so the cache only records which columns those hold.
        self._cells = dict.fromkeys([*self._cells, *names])
        pieces = self._read_pieces(list(self._cells))
        outlines = pieces.map(_outline)
        self._pieces = pieces.subset(i for i, outline in enumerate(outlines) if outline.n_rows)
        self._outlines = [outline for outline in outlines if outline.n_rows]
        if not self._outlines:
            raise InputError(f"There are no rows of data in {self.parts[0].title}.")
        for notice in (notice for outline in outlines for notice in outline.notices):
            self.note(notice)
        n_rows = sum(outline.n_rows for outline in outlines)
        self._rows = Table({}, n_rows, self._places.__getitem__)
        return self._rows

    def pieces_of(self, table: Table, cluster: str | None) -> Shards[Table]:
        columns = {name: column for name, column in table.columns.items() if name != cluster}
        booleans = [name for name, c in columns.items() if isinstance(c, Numbers) and c.boolean]
        return self.tables({name: c.kind for name, c in columns.items()}, cluster, booleans)

    def tables(
        self, kinds: Mapping[str, Kind], cluster: str | None = None, booleans: Collection[str] = ()
    ) -> Shards[Table]:
        own = {name: self.resolve(name) for name in [*kinds, *filter(None, [cluster])]}
        self.load(list(own.values()))
        readers = {
            name: partial(_read_as, own[name], kind, self._written_in(own[name]), name in booleans)
            for name, kind in kinds.items()
        }
        # Numbers that are still text take far longer to parse than to store.
        is_slow = any(not kind.levels and self._has_text(own[n]) for n, kind in kinds.items())
        if cluster is not None and cluster not in kinds:
            conventions = self._common_conventions
            if self._has_text(own[cluster]):
                labels = self.inspect([cluster], cluster=cluster)[cluster]
                assert isinstance(labels, digests.FactorDigest)
                readers[cluster] = partial(_read_as, own[cluster], labels.kind, conventions, False)
                if not labels.is_complete:
                    readers[cluster], is_slow = partial(_hashed, own[cluster], conventions), True
            else:
                readers[cluster] = partial(_numbered, own[cluster], conventions)
        tables = self._pieces.apply(_table, readers)
        return tables.kept() if is_slow else tables

    def _infer(self, keys: list[ReadingKey], n_rows: int) -> list[Inferred]:
        texts = [key for key in keys if key[1].categorical or self._has_text(key[0])]
        readings = self._from_texts(texts, n_rows, every_number=False)
        # A few numbers from each piece show that a column is no factor, but not a factor's levels.
        again = [
            (name, use)
            for name, use in texts
            if isinstance(readings[name, use].column, Factor)
            and not (use.categorical or all(name in each.texts for each in self._outlines))
        ]
        readings |= self._from_texts(again, n_rows, every_number=True)
        numeric = [k for k in keys if k not in readings or isinstance(readings[k].column, Numbers)]
        if numeric:
            readings |= zip(numeric, list(self._numbers(numeric, readings)), strict=True)
        return [readings[key] for key in keys]

    def _from_texts(
        self, keys: list[ReadingKey], n_rows: int, every_number: bool
    ) -> dict[ReadingKey, Inferred]:
        readings = {}
        tallies = self._pieces.map_sum(_tallies, keys, every_number) if keys else []
        for (name, use), tally in zip(keys, tallies, strict=True):
            texts, ordered = tally.as_texts(), all(name in o.categories for o in self._outlines)
            reading = readings[name, use] = infer_texts(
                texts, self._common_conventions, use, ordered
            )
            if isinstance(reading.column, Factor):
                reading.column = digests.factor_digest(reading.column, texts, n_rows)
            else:
                self._settle_decimal(name, texts.texts)
        return readings

    def _numbers(
        self, keys: list[ReadingKey], from_text: Mapping[ReadingKey, Inferred]
    ) -> Iterable[Inferred]:
        kinds = [from_text[key].column.kind if key in from_text else None for key in keys]
        asked = [(k[0], kind, self._written_in(k[0])) for k, kind in zip(keys, kinds, strict=True)]
        starts = list(accumulate((o.n_rows for o in self._outlines[:-1]), initial=0))
        profiles = self._pieces.paired(partial(_profiles, asked), starts).map_sum(Several)
        for key, profile in zip(keys, profiles, strict=True):
            self._places.update({row: place for row, (place, _) in profile.problems.items()})
            unparsed = Numbers(np.empty(0), Kind(na=self.options.na), boolean=profile.is_boolean)
            reading = from_text.get(key, Inferred(unparsed, profile.markers))
            assert isinstance(reading.column, Numbers)
            profile.is_boolean, kind = reading.column.boolean, reading.column.kind
            count = partial(_n_distinct, self._pieces, key[0], kind, self._written_in(key[0]))
            digest = profile.digest(kind, partial(count, profile.n_present))
            yield replace(reading, column=digest)

    def _has_text(self, name: str) -> bool:
        return any(name in outline.texts for outline in self._outlines)

    def _written_in(self, name: str) -> Conventions:
        return self._conventions_of.get(name, self._common_conventions)

    def _settle_decimal(self, name: str, texts: list[str]) -> None:
        """All the rows choose the decimal mark, since one piece's may leave it in doubt."""
        common = self._common_conventions
        if not common.decimal_is_given:
            mark = decimal_mark([parse_numeral(text) for text in texts], common.decimal)
            self._conventions_of[name] = replace(common, decimal=mark, decimal_is_given=True)


def _outline(piece: Piece) -> _Outline:
    texts = {name for name in piece.cells if piece.holds_text(name)}
    return _Outline(len(piece.rows), texts, piece.categories, tuple(piece.notices))


def _tallies(piece: Piece, keys: list[ReadingKey], every_number: bool) -> Several:
    return Several(
        digests.tally(piece, name, every_number or use.categorical) for name, use in keys
    )


def _profiles(asked: list[Any], piece: Piece, start: int) -> list[digests.Profile]:
    return [digests.profile(piece, start, *column) for column in asked]


def _n_distinct(
    pieces: Shards[Piece], name: str, kind: Kind, conventions: Conventions, n_present: int
) -> int:
    """Exact if it is small. If none of the smallest values repeats, none is taken to."""
    values, counts = pieces.map_sum(digests.smallest_numbers, name, kind, conventions).result()
    return n_present if counts.max() == 1 else len(values)


def _table(piece: Piece, readers: Mapping[str, Any]) -> Table:
    columns = {name: read(piece) for name, read in readers.items()}
    return Table(columns, len(piece.rows), Piece(piece.rows, piece.where).place, is_piece=True)


def _read_as(name: str, kind: Kind, conventions: Conventions, boolean: bool, piece: Piece) -> Any:
    column = read_as(piece.cells[name], kind, conventions)
    return replace(column, boolean=True) if boolean and isinstance(column, Numbers) else column


def _numbered(name: str, conventions: Conventions, piece: Piece) -> Numbers:
    """Numbers that name clusters. Integers that a float cannot hold are hashed."""
    cells = piece.cells[name]
    column = read_as(cells, Kind(), conventions)
    assert isinstance(column, Numbers)
    if not (long := np.abs(column.values) >= 2**53).any():
        return column
    return Numbers(np.where(long, _hashed(name, conventions, piece).values, column.values))


def _hashed(name: str, conventions: Conventions, piece: Piece) -> Numbers:
    """Names of clusters, too many to list, as floats that have 62 bits of their hashes."""
    from pandas.util import hash_array

    column = convert.distinct_texts(piece.cells[name])
    markers = conventions.markers
    labels = np.array([label(text) for text in column.texts], dtype=object)
    keys = (hash_array(labels, categorize=False) >> np.uint64(2)).view(np.float64)
    keys[[text in markers for text in column.texts]] = np.nan
    return Numbers(np.append(keys, np.nan)[column.codes])
