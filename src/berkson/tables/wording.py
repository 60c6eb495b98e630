"""Small pieces of error messages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

from berkson.errors import InputError


def listing(names: Sequence[str], most: int = 10) -> str:
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def closest(name: str, choices: Sequence[str]) -> str | None:
    # Two letters that have changed places are the commonest slip.
    close = get_close_matches(name, choices)
    return max(close, key=lambda other: sorted(other) == sorted(name), default=None)


def did_you_mean(name: str, choices: Sequence[str], what: str) -> str:
    close = closest(name, choices)
    return f"Did you mean {close!r}?" if close else f"{what} are {listing(choices)}."


@contextmanager
def about(label: str) -> Iterator[None]:
    """Say which part of the formula an error arose in."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use {label} in the formula: {error}") from None
