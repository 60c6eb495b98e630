"""What is known of a file's cells before they are read, from the user or from the file."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from berkson.errors import InputError
from berkson.tables.reading.columns import Kind
from berkson.tables.reading.markers import text_markers


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None  # stands in for the file's extension, such as "csv.gz"
    sheet: str | None = None  # a name, or a number from 1
    encoding: str | None = None  # UTF-8 for text; Stata and SPSS files state their own
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None  # counted from 1; 0 if the file has no header
    na: tuple[str, ...] | None = None  # replaces the usual missing-value markers
    categorical: tuple[str, ...] = ()  # columns that hold categories, whatever they look like
    memory: int | None = None  # bytes that a fit may use; None for half of what is free

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"Unknown encoding {self.encoding!r}. Common ones are cp1252, utf-16 and gb18030."
            ) from None
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(f"The separator must be one character, not {self.separator!r}.")
        if self.header_row is not None and self.header_row < 0:
            raise InputError("The header row is counted from 1, or is 0 if there is none.")


@dataclass(frozen=True)
class Conventions:
    """How one source writes its cells."""

    decimal: str = "."
    decimal_is_given: bool = False
    has_types: bool = True
    na: tuple[str, ...] | None = None

    @cached_property
    def markers(self) -> frozenset[str]:
        """Among categories. A source with types has nulls of its own, so there "NA" is a value."""
        return text_markers(() if self.has_types and self.na is None else self.na)

    @cached_property
    def plain(self) -> Kind:
        """The kind of a column of numbers without a unit."""
        return Kind(na=self.na, decimal="," * (self.decimal == ","))


class Use(NamedTuple):
    """What the user has said of a column."""

    categorical: bool = False
    is_outcome: bool = False
    is_quantity: bool = False  # the formula does arithmetic on it, or it is a count or weight
    names_clusters: bool = False  # and is no predictor
    listed: tuple[str, ...] = ()  # levels that the user wrote out

    @property
    def may_be_codes(self) -> bool:
        """Whether digits can be taken for the names of categories."""
        return not (self.is_outcome or self.is_quantity)


CLUSTERS = Use(categorical=True, names_clusters=True)
QUANTITY = Use(is_quantity=True)
