"""What a user can say about a file when the defaults do not fit it."""

from dataclasses import dataclass

from berkson.errors import InputError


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
