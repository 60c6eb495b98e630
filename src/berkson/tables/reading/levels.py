"""From distinct texts to the levels of a factor."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress, filterfalse, repeat
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from berkson.errors import InputError
from berkson.tables.reading.columns import Factor, Kind, label, labeller
from berkson.tables.reading.dates import in_days
from berkson.tables.reading.markers import text_markers
from berkson.tables.reading.numerals import BOOLEANS, parse_numeral, unwrapped
from berkson.tables.reading.options import Use
from berkson.tables.reading.spellings import (
    are_words,
    by_fold,
    fold,
    look_like_codes,
    same_case,
    variant_spellings,
)
from berkson.tables.wording import quoted

_WITH_COMMA = re.compile(r"(-?[0-9]+),([0-9]+)")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
# What identifiers look like: a whole number as Python writes it, or a word that is no number.
_IDENTIFIER = re.compile(
    r"[1-9][0-9]*|(?![-0-9e]+$|-?(true|false|inf|infinity)$)[-\w]+", re.ASCII | re.I
)

# Levels of a published model, whose coefficients do not name every label.
UNNAMED_LEVEL = "(the unnamed level)"  # stands for one label
OTHER_LEVELS = "(any other level)"
POOLED = "(rare levels)"  # of a factor with a min_count; it takes unseen ones too

# Pairs of labels for false and true. DuckDB and other readers turn such a column into booleans.
ANSWERS = (("no", "yes"), ("n", "y"), ("f", "t"))

Codes = NDArray[np.int32]


class Levels(tuple[str, ...]):
    """A factor's levels, with indexes that are built on first use, since there may be millions."""

    @classmethod
    def of(cls, levels: Iterable[str]) -> "Levels":
        return levels if isinstance(levels, cls) else cls(levels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels, (tuple(self),)

    def index(self, level: Any, *span: Any) -> int:
        known = vars(self).get("positions", ())
        return known[level] if level in known and not span else super().index(level, *span)

    @cached_property
    def positions(self) -> dict[str, int]:
        return dict(zip(self, range(len(self)), strict=True))

    def codes(self, texts: Collection[str], otherwise: int = -1) -> Codes:
        if len(texts) == len(self) and tuple(texts) == self:  # as in training, which needs no index
            return np.arange(len(self), dtype=np.int32)
        found = map(self.positions.get, texts, repeat(otherwise))
        return np.fromiter(found, np.int32, len(texts))

    @cached_property
    def checksums(self) -> NDArray[np.float64]:
        encoded = map(str.encode, self, repeat("utf-8"), repeat("replace"))
        return np.fromiter(map(crc32, encoded), np.float64, len(self))

    @cached_property
    def labeller(self) -> Callable[[object], str]:
        return labeller(self)

    @cached_property
    def are_codes(self) -> bool:
        return look_like_codes(self)

    @cached_property
    def _irregular(self) -> list[str]:
        return list(filterfalse(_IDENTIFIER.fullmatch, self))

    @cached_property
    def renamed(self) -> dict[str, int]:
        """The positions of levels that would be labelled otherwise today, by those labels."""
        labels = zip(map(self.labeller, self._irregular), self._irregular, strict=True)
        return {new: self.positions[old] for new, old in labels if new != old}

    @cached_property
    def irregular_values(self) -> dict[float, list[str]]:
        """The numbers that levels such as 007 or 1.5 stand for."""
        sharing = defaultdict(list)
        for level in self._irregular:
            if (value := value_of(level, ".")) is not None:
                sharing[value].append(level)
        return dict(sharing)

    def with_value(self, value: float | None) -> int:
        """The position of the one level that stands for this number, or -1."""
        if value is None:
            return -1
        found = {*self.irregular_values.get(value, ())}
        if value > 0 and value.is_integer():
            found |= {label(value)} & self.positions.keys()
        if len(found) != 1 or (self.labeller is not label and "." in min(found)):
            return -1  # where a last 0 counts, 3.2 must not find 3.20
        return self.positions[found.pop()]

    @cached_property
    def booleans(self) -> dict[str, int]:
        """The positions of a pair such as no and yes, under "false" and "true"."""
        for pair in ANSWERS:
            no, yes = map(self.alike, pair)
            if len(no) == len(yes) == 1:
                return {"false": self.positions[no[0]], "true": self.positions[yes[0]]}
        return {}

    @cached_property
    def _by_fold(self) -> tuple[dict[str, str], dict[str, str]]:
        folds = list(map(str.lower, self))
        for level in self._irregular:
            folds[self.positions[level]] = fold(level)
        last = dict(zip(folds, self, strict=True))
        is_unique = len(last) == len(self)
        return last if is_unique else dict(zip(folds[::-1], self[::-1], strict=True)), last

    def surely_lack(self, texts: Sequence[str], known: set[str]) -> NDArray[np.bool_]:
        """Marks identifiers that are not `known`, and cannot be another way to write a level."""
        known = known | set(map(label, self.irregular_values))
        is_plain, is_known, is_alike = (
            np.fromiter(map(bool, each), bool, len(texts))
            for each in (
                map(_IDENTIFIER.fullmatch, texts),
                map(known.__contains__, texts),
                map(self._by_fold[1].__contains__, map(str.lower, texts)),
            )
        )
        return np.asarray(is_plain & ~is_known & ~is_alike)

    def alike(self, folded: str) -> list[str]:
        """The first and last levels that fold to this."""
        first, last = self._by_fold
        return list(dict.fromkeys([first[folded], last[folded]])) if folded in last else []


def count_codes(codes: Codes, n_texts: int) -> list[int]:
    counts: list[int] = np.bincount(codes + 1, minlength=n_texts + 1)[1:].tolist()
    return counts


def recode(codes: Codes, new_codes: Sequence[int] | Codes) -> Codes:
    # The added last entry is what code -1 looks up.
    return np.append(np.asarray(new_codes, np.int32), np.int32(-1)).take(codes)


def problems_by_row(codes: Codes, reasons: Mapping[int, str]) -> dict[int, str]:
    if not reasons:
        return {}
    is_listed = np.zeros(max(codes.max(initial=0), *reasons) + 2, bool)
    is_listed[list(reasons)] = True
    rows = np.flatnonzero(is_listed[codes])
    return dict(zip(rows.tolist(), map(reasons.__getitem__, codes[rows].tolist()), strict=True))


def with_decimal_point(text: str) -> str:
    found = _WITH_COMMA.fullmatch(text)
    return f"{found[1]}.{found[2]}" if found else text


def learn_levels(counts: Mapping[str, int], use: Use, order: Sequence[str] | None) -> Kind:
    """The labels that occur, less variant spellings, sorted unless they have an order."""
    spellings = variant_spellings(counts, use)
    levels = [level for level in order or () if level in counts]
    if not order:
        names = dict.fromkeys(map(spellings.get, counts, counts)) if spellings else counts
        levels = sorted(filter(None, names))  # quick, as they are nearly in order
        joined = "".join(levels)
        if (joined.isascii() and joined.isdigit()) or all(map(_PLAIN_NUMBER.fullmatch, levels)):
            levels.sort(key=float)
    return Kind(Levels(levels), spellings)


def match_levels(codes: Codes, texts: Sequence[str], kind: Kind, decimal: str = ".") -> Factor:
    """The factor with these levels. A text that is none of them is a problem.

    A new way to type just one of the levels joins `spellings`.
    """
    levels, markers = Levels.of(kind.levels or ()), text_markers(kind.na)
    new_codes = levels.codes(texts)
    if not len(others := np.flatnonzero(new_codes < 0)):
        return Factor(recode(codes, new_codes), kind)
    positions, name = levels.positions, levels.labeller
    variants = {text: positions[to] for text, to in kind.spellings.items() if to in positions}
    variants = {name(text): at for text, at in variants.items()} | levels.renamed | variants

    def find(text: str) -> int:
        return positions.get(text, variants.get(text, -1))

    reasons, spellings = {}, {}
    if OTHER_LEVELS not in positions and UNNAMED_LEVEL not in positions:
        rest = list(map(texts.__getitem__, others.tolist()))
        is_new = levels.surely_lack(rest, {*variants, *markers})
        if POOLED in positions:
            new_codes[others[is_new]] = positions[POOLED]
        else:
            shown = map(quoted, compress(rest, is_new.tolist()))
            reasons = dict(
                zip(others[is_new].tolist(), map("unseen level ".__add__, shown), strict=True)
            )
        others = others[~is_new]
    for code in others.tolist():
        raw, text = texts[code], name(texts[code])
        if (found := find(raw)) >= 0 or (found := find(text)) >= 0 or raw in markers:
            new_codes[code] = found
            continue
        alike = levels.alike(fold(raw))
        bare = name(with_decimal_point(text) if decimal == "," else unwrapped(text))
        if (found := find(bare)) < 0:
            found = levels.with_value(value_of(raw, decimal))
        if found < 0 and not alike:
            found = levels.booleans.get(text.lower(), -1)
        if found >= 0 or text in markers:
            new_codes[code] = found
        elif len(alike) == 1 and (
            same_case([text, *alike]) or (are_words([text, *alike]) and not levels.are_codes)
        ):
            new_codes[code], spellings[text] = positions[alike[0]], alike[0]
        elif POOLED in positions:
            new_codes[code] = positions[POOLED]
        elif OTHER_LEVELS in positions and not alike:
            new_codes[code] = positions[OTHER_LEVELS]
        elif UNNAMED_LEVEL in positions and not alike:
            new_codes[code], spellings[text] = positions[UNNAMED_LEVEL], UNNAMED_LEVEL
        else:
            hint = f" (the model has {quoted(alike[0])})" if alike else ""
            reasons[code] = f"unseen level {quoted(text)}{hint}"
    unnamed = [text for text, level in spellings.items() if level == UNNAMED_LEVEL]
    if len(distinct := [group[0] for group in by_fold(unnamed).values()]) > 1:
        raise InputError(
            f"Beside {quoted(levels[-1])}, the model expects one label that it does not name, and "
            f"the data have both {quoted(distinct[0])} and {quoted(distinct[1])}. Correct the "
            "data, or name a predictor's reference level in the formula with C(x, ref='...')."
        )
    if spellings:
        kind = replace(kind, spellings={**kind.spellings, **spellings})
    return Factor(recode(codes, new_codes), kind, problems_by_row(codes, reasons))


def value_of(text: str, decimal: str) -> float | None:
    """What "007", "7,0" and "7e0" share, "TRUE" with 1, and a float32 with its float64."""
    numeral = BOOLEANS.get(text.lower()) or parse_numeral(text)
    value = numeral.value(decimal) if numeral and not numeral.unit else in_days(text)
    if value is None or not abs(value) < 2**53:  # Long codes that differ can round to one float.
        return None
    return (
        float(str(np.float32(value))) if value % 1 and float(np.float32(value)) == value else value
    )
