"""LIBSVM files: a label, then index:value pairs, on each line."""

import io
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from berkson.errors import InputError
from berkson.tables.reading.part import Batch, Part
from berkson.tables.reading.text import TextFile

MAX_FEATURES = 5_000_000
BLOCK_CHARACTERS = 8_000_000

_LINE = re.compile(r"[-+0-9.]+([ \t]+(qid|[0-9]+):[-+0-9.eE]+)+\s*(#.*)?\s*")


def looks_like_libsvm(file: TextFile) -> bool:
    with file.open() as text:
        lines = [line for line in text.readlines(10_000) if ":" in line and line[0] != "#"]
    return bool(lines and _LINE.fullmatch(lines[0]))


class Libsvm(Part):
    """Index k is the column "xk", so that a file and any part of it agree on the names."""

    is_sparse = True

    def __init__(self, file: TextFile) -> None:
        super().__init__(file.title)
        self.file = file

    @cached_property
    def names(self) -> list[str]:  # type: ignore[override]
        return ["label", *(f"x{index}" for index in self.indices)]

    @cached_property
    def indices(self) -> range:
        lowest, highest = 1, 0
        for matrix, _ in self._blocks():
            lowest = min(lowest, matrix.indices.min(initial=1))
            highest = max(highest, matrix.indices.max(initial=0))
        if highest > MAX_FEATURES:
            raise InputError(
                f"{self.title} has the feature index {highest:,}. The limit is {MAX_FEATURES:,}."
            )
        return range(lowest, highest + 1)

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        first = 1
        for matrix, labels in self._blocks():
            matrix.resize(len(labels), self.indices.stop)
            features = matrix[:, self.indices.start :]
            by_column = features.tocsc() if any(positions) else None
            cells = [
                by_column[:, [position - 1]].toarray().ravel()
                if position and by_column is not None
                else labels
                for position in positions
            ]
            yield Batch(cells, range(first, first + len(labels)), features)
            first += len(labels)

    def _blocks(self) -> Iterator[tuple[Any, Any]]:
        from sklearn.datasets import load_svmlight_file

        with self.file.open() as text:
            while block := text.read(BLOCK_CHARACTERS) + text.readline():
                data = io.BytesIO(block.removeprefix("\ufeff").encode())
                try:
                    matrix, labels = load_svmlight_file(data, zero_based=True)
                except (ValueError, OverflowError) as error:
                    raise InputError(f"Cannot read {self.title} as LIBSVM: {error}") from error
                if not np.isfinite(matrix.data).all():
                    raise InputError(f"{self.title} holds a value that is not a finite number.")
                yield matrix, labels
