"""A source reads any file or frame as typed columns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from berkson.engine.storage.memory import default_memory, readable_size
from berkson.engine.storage.shards import Shards, Whole
from berkson.engine.threads import parallel_map
from berkson.errors import InputError
from berkson.progress import track
from berkson.tables import limits
from berkson.tables.reading import cells as convert
from berkson.tables.reading.columns import FactorDigest, Kind, TypedColumn, TypedTable
from berkson.tables.reading.dates import holds_dates
from berkson.tables.reading.levels import UNNAMED_LEVEL
from berkson.tables.reading.options import CLUSTERS, Conventions, ReadOptions, Use
from berkson.tables.reading.part import Batch, Cells, Part
from berkson.tables.reading.runs import Inferred, StoredRun, infer, merged
from berkson.tables.reading.values import numbers_of, read_as

ReadingKey = tuple[str, Use]  # a column as the header spells it
Wanted = Iterable[str] | Mapping[str, Use]  # columns, perhaps with what the user has said of each

_NO_CELLS = pa.nulls(0, pa.string())
_ROWS_FOR_THREADS = 50_000
_COPIES_IN_A_FIT = 4  # of the cells: as read, as numbers, of the rows in use, and in the design
_PROGRAM_BYTES = 300e6
_SURELY_FITS = 50e6  # not worth asking the system about


class Source:
    """One or more parts with the same columns, read whole or a chunk at a time."""

    is_streamed = False

    def __init__(self, parts: list[Part], options: ReadOptions, paths: Sequence[Path] = ()) -> None:
        self.parts, self.options, self.paths = parts, options, list(paths)
        self.sparse = parts[0].is_sparse
        self.index = parts[0].index
        self._header = parts[0].header
        self._cells: dict[str, list[StoredRun]] = {}
        self._readings: dict[ReadingKey, Inferred] = {}
        self._rows: TypedTable | None = None

    @property
    def names(self) -> list[str]:
        return self.parts[0].names

    @property
    def notices(self) -> list[str]:
        """What has been skipped or chosen so far in reading the files."""
        return [notice for part in self.parts for notice in part.notices]

    def note(self, notice: str) -> None:
        if notice not in self.notices:
            self.parts[0].note(notice)

    @property
    def memory(self) -> int:
        return self.options.memory or default_memory()

    def fits_in_memory(self, n_columns: int | None = None, copies: int = _COPIES_IN_A_FIT) -> bool:
        """A rough guess, for so many of the columns, or all."""
        share = 1.0
        if n_columns is not None and not self.sparse:
            share = min(1.0, n_columns / max(1, len(self.names)))
        needed = copies * share * sum(part.n_bytes for part in self.parts)
        if self.options.memory is None and needed < _SURELY_FITS:
            return True
        memory = self.memory
        return needed <= memory - min(_PROGRAM_BYTES, memory / 2)

    def require_in_memory(self, what: str = "This step", n_columns: int | None = None) -> None:
        """Refuse if not even one copy of the cells would fit."""
        if not self.fits_in_memory(n_columns, copies=1):
            raise InputError(
                f"{what} cannot stream: it needs all the rows in memory. {self._why()}"
            )

    def _why(self) -> str:
        return (
            f"These would take more than the {readable_size(self.memory)} allowed: raise --memory, "
            "or use a sample of the rows."
        )

    def check_unchanged(self) -> None:
        """Raise if a file that is being streamed has changed since it was opened."""

    def has(self, name: str) -> bool:
        return bool(self._header.matches(name))

    def listing(self) -> str:
        """A sentence that names the first columns."""
        return self._header.listing()

    def resolve(self, name: str) -> str:
        """The name as the header spells it."""
        return self._header.spelling(name)

    def read(self, names: Wanted, categorical: Collection[str] = ()) -> TypedTable:
        """These columns for a fit, with their kinds inferred from all the rows."""
        keys = self._keys_of(names, categorical)
        table = self._table_of(keys)
        self.require_rows(table.n_rows)
        for name, column in table.columns.items():
            _refuse_problems(name, column, table.place)
            if column.kind.levels is not None:
                _refuse_unusable_factor(name, column, keys[name][1])
        return table

    def inspect(self, names: Wanted, categorical: Collection[str] = ()) -> TypedTable:
        """Like `read`, but unusable cells are listed in their columns and nothing is refused."""
        return self._table_of(self._keys_of(names, categorical))

    def require_rows(self, n_rows: int) -> None:
        if not n_rows:
            raise InputError(f"There are no rows of data in {self.parts[0].title}.")

    def _keys_of(self, names: Wanted, categorical: Collection[str]) -> dict[str, ReadingKey]:
        uses = names if isinstance(names, Mapping) else dict.fromkeys(names, Use())
        spelt, factors = list(map(self.resolve, uses)), self.declared(categorical)
        return {
            name: (own, use._replace(categorical=True) if own in factors else use)
            for own, (name, use) in zip(spelt, uses.items(), strict=True)
        }

    def _table_of(self, keys: Mapping[str, ReadingKey]) -> TypedTable:
        rows = self.load([own for own, _ in keys.values()])
        new = [key for key in keys.values() if key not in self._readings]
        self._readings.update(zip(new, self._infer(new, rows.n_rows), strict=True))
        readings = {name: self._readings[key] for name, key in keys.items()}
        columns = {name: column for name, (column, _) in readings.items()}
        notices = [*self.notices, *_notices(readings)]
        return TypedTable(columns, rows.n_rows, rows.place, notices, sparse=rows.sparse)

    def declared(self, categorical: Collection[str] = ()) -> set[str]:
        """These columns and those that the options call categorical, as the header spells them."""
        return {self.resolve(name) for name in (*categorical, *self.options.categorical)}

    def _infer(self, keys: list[ReadingKey], n_rows: int) -> Iterable[Inferred]:
        conventions = self._common_conventions
        whole = {
            key: runs[0][0]
            for key in keys
            if len(runs := self._cells[key[0]]) == 1 and not key[1].categorical
        }
        whole |= convert.parsed_together(whole, conventions)

        def inferred(key: ReadingKey) -> Inferred:
            # Most columns of a wide table are numbers, of which there is nothing to decide.
            if (values := convert.native_numbers(whole.get(key))) is not None:
                return numbers_of(values, conventions.plain, {}), ()
            return infer(self._cells[key[0]], conventions, key[1])

        return (parallel_map if n_rows > _ROWS_FOR_THREADS else map)(inferred, keys)

    def chunks(self, kinds: Mapping[str, Kind], keep: Sequence[str] = ()) -> Iterator[TypedTable]:
        """The rows in order, a few megabytes at a time, read as a fitted model's kinds dictate.

        There is always a chunk, if only an empty one.
        """
        is_empty = True
        for part in self.parts:
            header = part.header
            positions = header.positions(list(kinds))
            # Where a file holds nothing but predictors, an empty row is a case with all missing.
            every_row = len(positions) == len(header.names)
            for batch in part.batches([*positions, *map(header.position, keep)], every_row):
                is_empty = False
                yield self._chunk(part, batch, kinds, keep)
        if is_empty:
            nothing = Batch([_NO_CELLS] * (len(kinds) + len(keep)), [])
            yield self._chunk(part, nothing, kinds, keep)

    def read_as(self, kinds: Mapping[str, Kind]) -> TypedTable:
        """All of `chunks` as one table."""
        self.require_in_memory(n_columns=len(kinds))
        return TypedTable.concatenate(list(self.chunks(kinds)))

    def tables(self, kinds: Mapping[str, Kind], cluster: str | None = None) -> Shards[TypedTable]:
        """Each piece of the data read as `kinds` dictate, with the column that names clusters."""
        table = self.read_as(kinds)
        if cluster is not None and cluster not in kinds:
            table.columns |= self.read({cluster: CLUSTERS}).columns
        return Whole(table)

    def pieces_of(self, table: TypedTable, cluster: str | None) -> Shards[TypedTable]:
        """The rows of a table that `read` gave. `cluster` is a column that only names clusters."""
        return Whole(table)

    def _chunk(
        self, part: Part, batch: Batch, kinds: Mapping[str, Kind], keep: Sequence[str]
    ) -> TypedTable:
        conventions = self._conventions(part)
        cells = dict(zip(kinds, batch.cells, strict=False))
        numbers = {name: cells[name] for name, kind in kinds.items() if kind.levels is None}
        cells |= convert.parsed_together(numbers, conventions)
        columns = {name: read_as(cells[name], kind, conventions) for name, kind in kinds.items()}
        for name, column in columns.items():
            for text, level in column.kind.spellings.items():
                if text in kinds[name].spellings:
                    continue
                if level == UNNAMED_LEVEL:
                    part.note(f"Column {name!r}: took {text!r} as the reference, which is unnamed.")
                else:
                    part.note(
                        f"Column {name!r} has a variant spelling: read {text!r} as {level!r}."
                    )
        kept = dict(zip(keep, map(convert.to_arrow, batch.cells[len(kinds) :]), strict=True))
        place = self._placer(part, batch.rows)
        return TypedTable(columns, len(batch.rows), place, self.notices, kept, batch.sparse)

    def load(self, names: list[str]) -> TypedTable:
        """Cache the cells of these columns, and return a table that has the rows but no columns."""
        wanted = [name for name in dict.fromkeys(names) if name not in self._cells]
        if self._rows is not None and not wanted:
            return self._rows
        self.require_in_memory(n_columns=len(wanted))
        found = (
            (part, batch)
            for part in self.parts
            for batch in part.batches(part.header.positions(wanted), every_row=False)
        )
        batches = list(track(found, "Reading"))
        written = {part: self._written_in(part) for part in self.parts}
        for position, name in enumerate(wanted):
            runs = [(batch.cells[position], written[part]) for part, batch in batches]
            self._cells[name] = merged(runs or [(_NO_CELLS, self._common_conventions)])
        self._rows = TypedTable.concatenate(
            [
                TypedTable({}, len(b.rows), self._placer(p, b.rows), sparse=b.sparse)
                for p, b in batches
            ]
        )
        return self._rows

    def cells(self, name: str) -> list[Cells]:
        """A column as it is stored, in runs of rows. A streamed source keeps none."""
        self.load([own := self.resolve(name)])
        return [cells for cells, _ in self._cells[own]]

    def _placer(self, part: Part, rows: Any) -> Callable[[int], str]:
        where, index = self._where(part), self.index
        if index is not None:
            return lambda position: f"row {rows[position]} (index {index[position]})"
        return lambda position: f"row {rows[position]}{where}"

    def _where(self, part: Part) -> str:
        return f" of {part.title}" if len(self.parts) > 1 else ""

    def _conventions(self, part: Part) -> Conventions:
        given = self.options.decimal
        return Conventions(given or part.decimal, bool(given), part.has_types, self.options.na)

    def _written_in(self, part: Part) -> Conventions:
        """For a fit. A file that leaves its decimal mark open has that of the others."""
        common = self._common_conventions
        return replace(common, decimal=self.options.decimal or part.decimal or common.decimal)

    @cached_property
    def _common_conventions(self) -> Conventions:
        each = {self._conventions(part) for part in self.parts}
        if len(each) == 1:
            return each.pop()
        decimal = "".join(sorted({conventions.decimal for conventions in each}))
        has_types = all(conventions.has_types for conventions in each)
        return Conventions(decimal, bool(self.options.decimal), has_types, self.options.na)


def _refuse_unusable_factor(name: str, column: TypedColumn, use: Use) -> None:
    if isinstance(column, FactorDigest) and not use.names_clusters:
        if column.unusable:
            raise InputError(
                f"Column {name!r} holds {column.unusable}, and a model needs one value in each "
                "cell. Give each item its own column, or leave it out."
            )
        if not column.is_complete and use.is_outcome:
            raise InputError(
                f"The outcome {name!r} has over {limits.LABELS:,} different values, which look "
                "like identifiers, dates or free text, and logistic regression needs classes. "
                "Check that it is the column you meant."
            )
        if not column.is_complete:
            raise InputError(
                f"Too many levels in column {name!r}: the limit is {limits.LEVELS:,}, or "
                f"{limits.LABELS:,} if nearly every row has its own and it is not in C(). If it "
                "holds identifiers, dates or free text, leave it out."
            )
    if not (use.categorical or use.is_outcome) and holds_dates(column.kind.levels or ()):
        raise InputError(
            f"Column {name!r} holds dates. Turn it into a number, such as an age or a year, or "
            "declare it categorical to give each date its own level."
        )


def _refuse_problems(name: str, column: TypedColumn, place: Callable[[int], str]) -> None:
    if not column.problems:
        return
    first = min(column.problems)
    reason, n_others = column.problems[first], column.n_problems - 1
    others = f", and {n_others:,} more like it" if n_others else ""
    remedy = "Correct it, or mark it as missing with --na"
    if reason.endswith("is not a number"):
        remedy += "; if the column holds categories, give --categorical or use C() in the formula"
    remedy = "" if "--decimal" in reason else f" {remedy}."
    raise InputError(f"Column {name!r}, {place(first)}: {reason}{others}.{remedy}")


def _notices(readings: Mapping[str, Inferred]) -> list[str]:
    notices = [f"Column {name!r} {said}" for name, (_, each) in readings.items() for said in each]
    met = []
    for name, (column, _) in readings.items():
        if any(column.markers):  # an empty cell needs no notice
            counts = sorted(column.markers.items(), key=lambda item: (-item[1], item[0]))
            markers = [f"{text!r} x{n:,}" for text, n in counts if text and n]
            met += [f"{name} ({', '.join(markers)})"] if markers else []
    if met:
        notices.append(f"Read as missing: {'; '.join(met)}. Give --na to choose other markers.")
    return notices
