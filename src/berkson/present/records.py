"""What a result says, apart from how it is shown. All text is plain: the renderers escape it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from berkson.present import markup, terminal
from berkson.present.cells import Estimate, Heading, Labelled

__all__ = [
    "Block",
    "Document",
    "Estimate",
    "Heading",
    "Labelled",
    "Notice",
    "Table",
    "json_ready",
    "to_html",
    "to_text",
]


class _Displayed:
    """Prints as terminal text, and shows as HTML in a notebook."""

    def __repr__(self) -> str:
        return to_text(self._blocks())

    def _repr_html_(self) -> str:
        return markup.for_notebook(to_html(self._blocks()))

    def _blocks(self) -> Any:
        return self.blocks if isinstance(self, Document) else [self]


@dataclass(frozen=True, repr=False)
class Table(_Displayed):
    """Rows of text, numbers, None, `Estimate` or `Labelled`. The first column names the row."""

    key: str
    title: str
    columns: Sequence[Heading]
    rows: Sequence[Sequence[Any]]
    notes: Sequence[str] = ()

    def records(self) -> list[dict[str, Any]]:
        """A dict for each row, by column key, unrounded."""
        return [dict(self._fields(row)) for row in self.rows]

    def to_frame(self) -> Any:
        """A pandas frame indexed by the first column."""
        import pandas as pd

        keys = [column.key for column in self.columns]
        return pd.DataFrame(self.records() or {key: [] for key in keys}).set_index(keys[0])

    def _fields(self, row: Sequence[Any]) -> Iterator[tuple[str, Any]]:
        for column, cell in zip(self.columns, row, strict=True):
            cell = cell.value if isinstance(cell, Labelled) else cell
            yield column.key, cell.value if isinstance(cell, Estimate) else cell
            if isinstance(cell, Estimate):
                yield f"{column.key}_lower", cell.lower
                yield f"{column.key}_upper", cell.upper


@dataclass(frozen=True)
class Notice:
    """Something that the reader must not miss."""

    text: str


Block = str | Notice | Table  # a str is a paragraph


@dataclass(frozen=True, repr=False)
class Document(_Displayed):
    """Paragraphs, notices and tables, in reading order."""

    blocks: Sequence[Block]

    @property
    def tables(self) -> dict[str, Table]:
        return {block.key: block for block in self.blocks if isinstance(block, Table)}

    @property
    def notices(self) -> list[str]:
        return [block.text for block in self.blocks if isinstance(block, Notice)]

    def to_dict(self) -> dict[str, Any]:
        """Everything in the document, ready for `json.dumps`."""
        content: dict[str, Any] = {
            "text": [block for block in self.blocks if isinstance(block, str)],
            "notices": self.notices,
            "tables": {key: table.records() for key, table in self.tables.items()},
        }
        return {key: json_ready(value) for key, value in content.items()}


def to_text(blocks: Sequence[Block], width: int = 80) -> str:
    return "\n\n".join(_rendered(blocks, terminal, width))


def to_html(blocks: Sequence[Block]) -> str:
    return "\n".join(_rendered(blocks, markup))


def _rendered(blocks: Sequence[Block], renderer: ModuleType, *options: int) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, Table):
            yield renderer.table(block.title, block.columns, block.rows, block.notes, *options)
        elif isinstance(block, Notice):
            yield renderer.notice(block.text, *options)
        else:
            yield renderer.paragraph(block, *options)


def json_ready(value: Any) -> Any:
    """`value` in JSON's own types. JSON has no NaN or infinity: they become null and "inf"."""
    if isinstance(value, dict):
        return {str(key): json_ready(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return json_ready(value.tolist())
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
