"""Reading the names of groups, of which there may be millions, and knowing them again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.tables import limits
from berkson.tables.reading.cells import concatenate, distinct_texts
from berkson.tables.reading.columns import (
    Factor,
    Kind,
    TypedTable,
    are_labels,
    exact_label,
    zero_twins,
)
from berkson.tables.reading.levels import Levels, count_codes, match_levels, recode
from berkson.tables.reading.options import CLUSTERS, Conventions
from berkson.tables.reading.source import Source
from berkson.tables.reading.spellings import may_have_variants, variant_spellings

GroupColumns = Mapping[str, Factor]


@dataclass(frozen=True, eq=False)
class GroupNames:
    """For each column that names the groups, every group's label in it."""

    labels: tuple[Sequence[str], ...]

    def __len__(self) -> int:
        return len(self.labels[0])

    def find(self, others: "GroupNames") -> Array:
        """The position of each of the other groups among these, or -1."""
        columns = [
            np.r_[own, _positions(known, labels)]
            for (known, own), labels in zip(self._coded, others.labels, strict=True)
        ]
        joint = columns[0] if len(columns) == 1 else _joined(columns)
        positions = np.full(joint.max(initial=0) + 2, -1)
        positions[joint[: len(self)]] = np.arange(len(self))
        return np.asarray(positions[joint[len(self) :]])

    @cached_property
    def _coded(self) -> list[tuple[Levels, Array]]:
        return [(known := Levels(dict.fromkeys(own)), known.codes(own)) for own in self.labels]


@dataclass(frozen=True, eq=False)
class Groups:
    """One grouping factor in some rows."""

    codes: Array  # from 0, with none skipped; -1 where a label is missing
    names: GroupNames

    def marks(self, y: Array) -> Array:
        """For a fingerprint: a number for each row that no renaming of the groups changes."""
        sums = np.bincount(self.codes, y + 1.0) / np.sqrt(np.bincount(self.codes))
        return np.asarray(sums[self.codes])


def groups_of(columns: Sequence[Factor], rows: Array | slice = slice(None)) -> Groups:
    """Labels are joined as tuples, so (1, 11) is not (11, 1)."""
    parts = [column.codes[rows] for column in columns]
    joint = _joined(parts) if len(parts) > 1 else parts[0]
    member = np.full(joint.max(initial=-1) + 2, -1)  # a row of each group
    member[joint] = np.arange(len(joint))
    present = member[:-1] >= 0
    if len(parts) == 1 and present.all():
        return Groups(joint, GroupNames((columns[0].levels[: len(present)],)))
    codes = np.append(np.cumsum(present) - 1, -1)[joint]
    labels = (
        tuple(map(column.levels.__getitem__, part[member[:-1][present]].tolist()))
        for column, part in zip(columns, parts, strict=True)
    )
    return Groups(codes, GroupNames(tuple(labels)))


def is_nested(inner: Array, outer: Array) -> bool:
    """Whether each group of the codes `inner` lies in one group of `outer`."""
    parent = np.empty(inner.max() + 1, outer.dtype)
    parent[inner] = outer
    return bool(np.array_equal(parent[inner], outer))


def read_groups(source: Source, names: Sequence[str]) -> tuple[dict[str, Factor], list[str]]:
    """These columns as labels, whatever they hold and whatever other use they have; and notices."""
    if names:
        source.require_in_memory("A model with groups", len(names))
    columns = {name: _without_variants(_factor(source, source.cells(name))) for name in names}
    notices = [  # with no label, since a saved model may have to keep none
        f"Column {name!r} has {len(column.kind.spellings):,} rare spellings that differ from a "
        "commoner one only in case, spacing or a full stop, and each was read as that group."
        for name, column in columns.items()
        if column.kind.spellings
    ]
    notices += [
        f"Column {name!r} has labels that differ only in a last 0, as 3.1 and 3.10 do, and they "
        "were read as different groups. If they are one, write them alike."
        for name, column in columns.items()
        if zero_twins(column.levels)
    ]
    return columns, notices


def chunks_with_groups(
    source: Source,
    kinds: Mapping[str, Kind],
    names: Sequence[str],
    keep: Sequence[str],
    whole: bool,
    are_new: bool,
) -> Iterator[tuple[TypedTable, GroupColumns]]:
    """`source.chunks`, each with the columns that name groups; or all as one `whole` table.

    Groups that `are_new` are read as for a fit. Otherwise no label's reading depends on others.
    """
    if whole:
        source.require_in_memory(n_columns=len(kinds) + len(names) + len(keep))
    chunks = source.chunks(kinds, list(dict.fromkeys([*keep, *names])))
    for run in [list(chunks)] if whole else ([chunk] for chunk in chunks):
        groups = {name: _factor(source, [chunk.kept[name] for chunk in run]) for name in names}
        table = TypedTable.concatenate(run)
        table.kept = {name: concatenate([chunk.kept[name] for chunk in run]) for name in keep}
        yield table, {n: _without_variants(c) for n, c in groups.items()} if are_new else groups


def _factor(source: Source, runs: list[Any]) -> Factor:
    has_types = all(part.has_types for part in source.parts)
    markers = Conventions(has_types=has_types, na=source.options.na).markers
    column = distinct_texts(concatenate(runs), for_levels=True)
    labels = column.texts if are_labels(column.texts) else list(map(exact_label, column.texts))
    # Not a set: the file's own order is quick to sort.
    ordered = sorted(filterfalse(markers.__contains__, dict.fromkeys(labels)))
    if "".join(ordered).isdigit():
        ordered.sort(key=len)
    levels = Levels(ordered)
    return Factor(recode(column.codes, levels.codes(labels)), Kind(levels))


def _without_variants(column: Factor) -> Factor:
    """Merges spellings by the rule for clusters."""
    if not may_have_variants(levels := Levels.of(column.levels)):
        return column
    counts = dict(zip(levels, count_codes(column.codes, len(levels)), strict=True))
    spellings = variant_spellings(counts, CLUSTERS)
    merged = levels.codes([spellings.get(level, level) for level in levels])
    return Factor(recode(column.codes, merged), Kind(levels, spellings))


def _positions(known: Levels, labels: Sequence[str]) -> Array:
    """As for a factor's levels, 007 finds 7. Past their limit, only the same label is found."""
    if len(known) > limits.LABELS:
        return known.codes(labels)
    return match_levels(np.arange(len(labels), dtype=np.int32), labels, Kind(known)).codes


def _joined(columns: Sequence[Array]) -> Array:
    """A code for each combination, in their order; -1 where any column has -1."""
    joint = columns[0]
    for codes in columns[1:]:
        keys = joint.astype(np.int64) * (int(codes.max(initial=0)) + 1) + codes
        known = (joint >= 0) & (codes >= 0)
        joint = np.full(len(codes), -1)
        joint[known] = np.unique(keys[known], return_inverse=True)[1]
    return joint
