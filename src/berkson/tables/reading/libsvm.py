"""LIBSVM files: a label, then index:value pairs, on each line.

Index k is the column "xk" and column k of the sparse matrix, whether a file counts from 0 or from
1: a part of a file need not show which, and must be read as the whole is.
"""

import io
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.reading.file import File
from berkson.tables.reading.names import Header
from berkson.tables.reading.part import Batch, Part

BLOCK_CHARACTERS = 8_000_000

_LINE = re.compile(r"[-+0-9.]+([ \t]+(qid|[0-9]+):[-+0-9.eE]+)+\s*(#.*)?\s*")


def looks_like_libsvm(file: File) -> bool:
    with file.text() as text:
        lines = [line for line in text.readlines(10_000) if ":" in line and line[0] != "#"]
    return bool(lines and _LINE.fullmatch(lines[0]))


def feature_indices(matrix: Any) -> range:
    """From 1, or from 0 if that index occurs, to the highest."""
    return range(int(matrix.indices.min(initial=1)), int(matrix.indices.max(initial=0)) + 1)


class _EndlessHeader(Header):
    """The label and every xk. A feature that a file never mentions is 0 in all its rows."""

    def matches(self, name: str) -> list[int]:
        if found := re.fullmatch(r"x(0|[1-9][0-9]{0,7})", name):
            return [int(found[1]) + 1]
        return [0] if name.lower() == "label" else []

    def name_at(self, position: int) -> str:
        return f"x{position - 1}" if position else "label"

    def listing(self) -> str:
        return "The columns of a LIBSVM file are 'label', 'x1', 'x2' and so on."


class Libsvm(Part):
    is_sparse = True

    def __init__(self, file: File) -> None:
        super().__init__(file.title)
        self.file = file

    @cached_property
    def header(self) -> Header:
        return _EndlessHeader([], self.title)

    @cached_property
    def names(self) -> list[str]:  # type: ignore[override]
        spans = [feature_indices(matrix) for matrix, _ in self._blocks()] or [range(0)]
        indices = range(min(span.start for span in spans), max(span.stop for span in spans))
        return ["label", *(f"x{index}" for index in indices)]

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        first = 1
        for matrix, labels in self._blocks():
            matrix.resize(len(labels), max([matrix.shape[1], *positions]))
            dense = iter(matrix[:, [at - 1 for at in positions if at]].toarray().T)
            cells = [next(dense) if position else labels for position in positions]
            yield Batch(cells, range(first, first + len(labels)), matrix)
            first += len(labels)

    def _blocks(self) -> Iterator[tuple[Any, Any]]:
        from sklearn.datasets import load_svmlight_file

        with self.file.text() as text:
            while block := text.read(BLOCK_CHARACTERS) + text.readline():
                data = io.BytesIO(block.encode())
                try:
                    matrix, labels = load_svmlight_file(data, zero_based=True)
                except (ValueError, OverflowError) as error:
                    raise InputError(f"Cannot read {self.title} as LIBSVM: {error}") from error
                limits.refuse_past(
                    limits.SPARSE_COLUMNS, matrix.shape[1] - 1, f"features in {self.title}"
                )
                if not np.isfinite(matrix.data).all():
                    raise InputError(f"{self.title} holds a value that is not a finite number.")
                yield matrix, labels
