"""A column that is held in memory, as runs of consecutive rows that are stored alike."""

from functools import reduce
from itertools import groupby
from operator import iadd

import numpy as np
import pyarrow as pa

from berkson.tables.reading import cells as convert
from berkson.tables.reading.columns import Numbers, TypedColumn, joined
from berkson.tables.reading.kinds import judge, read_labelled
from berkson.tables.reading.options import Conventions, Use
from berkson.tables.reading.part import Cells, LabelledCodes
from berkson.tables.reading.summary import (
    TextCounts,
    form_of,
    is_refused,
    most_texts,
    needs_texts,
    parsed,
)
from berkson.tables.reading.values import hashed, read_as

StoredRun = tuple[Cells, Conventions]
Inferred = tuple[TypedColumn, tuple[str, ...]]  # with sentences that follow the column's name

_MANY_CLUSTERS = 5000


def merged(runs: list[StoredRun]) -> list[StoredRun]:
    if len(runs) == 1:
        return runs

    def storage(run: StoredRun) -> tuple[object, Conventions]:
        return getattr(run[0], "type", getattr(run[0], "dtype", None)), run[1]

    alike = groupby(runs, storage)
    return [(convert.concatenate([run[0] for run in each]), key[1]) for key, each in alike]


def infer(runs: list[StoredRun], conventions: Conventions, use: Use) -> Inferred:
    """Sum up the runs, judge the sum, and read each run by the verdict, as streaming does."""
    cells = [each for each, _ in runs]
    if any(isinstance(each, LabelledCodes) for each in cells):
        if isinstance(whole := convert.concatenate(cells), LabelledCodes):
            return read_labelled(whole, conventions, use.categorical)
        return infer([(whole, conventions)], conventions, use)
    if use.names_clusters and conventions.na is None and (serial := _serial_numbers(cells)):
        return serial, ()
    numbers = cells if use.categorical else [parsed(*run) for run in runs]
    forms = {form_of(each, conventions) for each in numbers}
    if not needs_texts(forms, use):
        verdict, cells = judge(forms, None, conventions, use), numbers
    else:
        texts = [] if is_refused(forms, use) else [convert.distinct_texts(c, True) for c in cells]
        n_texts = max((len(each.texts) for each in texts), default=0)
        most = most_texts(use, n_texts, sum(len(each.codes) for each in texts))
        tallies = [TextCounts.of(each, most) for each in texts] or [TextCounts()]
        verdict = judge(forms, reduce(iadd, tallies), conventions, use)
        if (digest := verdict.digest) is None:
            cells = [
                (convert.plain_numbers(c, verdict.conventions.decimal) or t)
                if convert.is_text(c)
                else c
                for t, c in zip(texts, cells, strict=True)
            ]
        elif use.names_clusters and not digest.is_complete:
            return joined([hashed(each, conventions) for each in texts]), ()
        elif digest.unusable or not digest.is_complete:
            return digest, verdict.remarks
        else:
            cells = texts
    kind, written, remarks, digest, numerals = verdict
    column = joined([read_as(each, kind, written, numerals) for each in cells])
    if digest is not None:
        column.markers = digest.markers
    return column, remarks


def _serial_numbers(runs: list[Cells]) -> Numbers | None:
    """Many clusters' names, if they are integers: spelling each out would outlast the fit."""
    if len(runs) > 1 or len(runs[0]) < _MANY_CLUSTERS:
        return None
    cells = convert.to_arrow(runs[0])
    if not pa.types.is_integer(cells.type):
        return None
    values = np.asarray(cells, dtype=np.float64)
    is_exact = not (np.abs(values) >= 2**53).any()
    return Numbers(values) if is_exact and len(np.unique(values)) >= _MANY_CLUSTERS else None
