"""Finding a column by a name that may be spelt a little differently."""

import re
import unicodedata
from collections import Counter, defaultdict
from functools import cached_property
from itertools import count

from berkson.errors import InputError
from berkson.tables.wording import closest, listing


def _fold(name: str) -> str:
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


class Header:
    def __init__(self, names: list[str], title: str) -> None:
        self.names, self.title = names, title
        self._exact = dict(zip(names, count()))
        if len(self._exact) < len(names):
            self._exact = {name: self._exact[name] for name, n in Counter(names).items() if n == 1}

    @cached_property
    def _folded(self) -> dict[str, list[int]]:
        folded = defaultdict(list)
        for position, name in enumerate(self.names):
            folded[_fold(name)].append(position)
        return folded

    def matches(self, name: str) -> list[int]:
        """Columns of this name, or else those that differ only in case, spaces or underscores."""
        if name in self._exact:
            return [self._exact[name]]
        alike = self._folded.get(_fold(name), [])
        return [position for position in alike if self.names[position] == name] or alike

    def spelling(self, name: str) -> str:
        return name if name in self._exact else self.name_at(self.position(name))

    def name_at(self, position: int) -> str:
        return self.names[position]

    def position(self, name: str) -> int:
        found = self.matches(name)
        if len(found) > 1:
            raise InputError(
                f"There are {len(found)} columns named {name!r} in {self.title}. "
                "Give each its own name."
            )
        if not found:
            raise InputError(f"There is no column {name!r} in {self.title}. {self._hint(name)}")
        return found[0]

    def positions(self, names: list[str]) -> list[int]:
        """Like `position`, but one column never stands in for two names, as x would for X too."""
        exact = self._exact
        positions = [exact[name] if name in exact else self.position(name) for name in names]
        owners: dict[int, str] = {}
        for name, position in zip(names, positions, strict=True):
            if (other := owners.setdefault(position, name)) != name:
                raise InputError(
                    f"Both {other!r} and {name!r} are needed, but {self.title} has only "
                    f"{self.name_at(position)!r}."
                )
        return positions

    def listing(self) -> str:
        return f"The columns are {listing(self.names)}."

    def _hint(self, name: str) -> str:
        spellings = {_fold(other): other for other in self.names}
        close = closest(_fold(name), list(spellings))
        return self.listing() if close is None else f"Did you mean {spellings[close]!r}?"
