"""From distinct texts to the levels of a factor."""

import re
import unicodedata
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
from berkson.tables import limits
from berkson.tables.reading.columns import Factor, Kind, label, labeller
from berkson.tables.reading.dates import in_days
from berkson.tables.reading.markers import text_markers
from berkson.tables.reading.numerals import BOOLEANS, parse_numeral, unwrapped
from berkson.tables.reading.options import Use

# A spelling is a slip if another is at least this many times as common.
RARE_RATIO = 10

# AA, Aa, a/a, AaBb: here letter case is the information, however rare a spelling is.
_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1 ?)+")
# Two letters are as often a symbol, as Co and CO are.
_WORDS = re.compile(r"(?i:no\.?)|[^\W\d_]{2}(?:\D| \d+\b)+")
_LETTERS = re.compile(r"[^\W\d_]+")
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
        return _are_codes(self)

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
            folds[self.positions[level]] = _fold(level)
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


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def with_decimal_point(text: str) -> str:
    found = _WITH_COMMA.fullmatch(text)
    return f"{found[1]}.{found[2]}" if found else text


def learn_levels(counts: Mapping[str, int], use: Use, order: Sequence[str] | None) -> Kind:
    """The labels that occur, less variant spellings, sorted unless they have an order."""
    spellings = _variants(counts, use)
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
        alike = levels.alike(_fold(raw))
        bare = name(with_decimal_point(text) if decimal == "," else unwrapped(text))
        if (found := find(bare)) < 0:
            found = levels.with_value(value_of(raw, decimal))
        if found < 0 and not alike:
            found = levels.booleans.get(text.lower(), -1)
        if found >= 0 or text in markers:
            new_codes[code] = found
        elif len(alike) == 1 and (
            _same_case([text, *alike]) or (_are_words([text, *alike]) and not levels.are_codes)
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
    if len(distinct := [group[0] for group in _by_fold(unnamed).values()]) > 1:
        raise InputError(
            f"Beside {quoted(levels[-1])}, the model expects one label that it does not name, and "
            f"the data have both {quoted(distinct[0])} and {quoted(distinct[1])}. Correct the "
            "data, or name a predictor's reference level in the formula with C(x, ref='...')."
        )
    if spellings:
        kind = replace(kind, spellings={**kind.spellings, **spellings})
    return Factor(recode(codes, new_codes), kind, problems_by_row(codes, reasons))


def lookalikes(levels: Sequence[str]) -> list[str]:
    """The first levels that differ only as variant spellings do, genotypes aside."""
    return next((group for key, group in _alike(levels) if not _GENOTYPE.fullmatch(key)), [])


def value_of(text: str, decimal: str) -> float | None:
    """What "007", "7,0" and "7e0" share, "TRUE" with 1, and a float32 with its float64."""
    numeral = BOOLEANS.get(text.lower()) or parse_numeral(text)
    value = numeral.value(decimal) if numeral and not numeral.unit else in_days(text)
    if value is None or not abs(value) < 2**53:  # Long codes that differ can round to one float.
        return None
    return (
        float(str(np.float32(value))) if value % 1 and float(np.float32(value)) == value else value
    )


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).removesuffix(".").split())


def _fold(text: str) -> str:
    return _tidy(text).casefold()


def _by_fold(texts: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[_fold(text)].append(text)
    return groups


def _alike(texts: Collection[str]) -> list[tuple[str, list[str]]]:
    joined = "".join(texts)
    # This spares work on a million identifiers.
    is_tidy = joined.isascii() and joined.isprintable() and " " not in joined and "." not in joined
    if is_tidy and joined in (joined.lower(), joined.upper()):
        return []
    if len(set(map(str.lower if is_tidy else _fold, texts))) == len(texts):
        return []
    return [(key, group) for key, group in _by_fold(texts).items() if len(group) > 1]


def _variants(counts: Mapping[str, int], use: Use) -> dict[str, str]:
    """Other ways to type a listed or commoner level: in case, width, spacing or a full stop."""
    listed, spellings = set(use.listed), {}
    groups = _alike({*counts, *listed} if listed else counts)
    are_codes = bool(groups) and _are_codes(counts)
    has_two_classes = use.is_outcome and len(_by_fold(counts)) == 2
    for key, group in groups:
        main, *others = sorted(group, key=lambda t: (t not in listed, -counts.get(t, 0), t))
        if listed.intersection(others):
            continue
        # Beside "no", "y" and "yES" are slips and not classes of their own.
        are_answers = has_two_classes and len(key) != 2 and not _GENOTYPE.fullmatch(key)
        odd = [text for text in group if _has_odd_case(text)]
        for text in others:
            # One "nO" stays apart, but is no reason to take "no" and "No" for codes.
            common = [t for t in odd if counts.get(t, 0) * RARE_RATIO > counts[text]]
            are_words = not are_codes and _are_words([main, text, *common])
            is_typed = are_words or (are_answers and key.isalpha())
            is_rare = counts[text] * RARE_RATIO <= counts.get(main, 0)
            is_slip = (is_rare or use.is_outcome) and _same_case([text, main])
            # A model keeps no spellings of its clusters, so saved ones depend on this rule.
            if is_slip or (is_typed and (is_rare or not use.names_clusters)):
                spellings[text] = main
    return dict(sorted(spellings.items()))


def is_code(text: str) -> bool:
    """Like xA or Aa, whose case means something even in an outcome."""
    return _has_odd_case(text) or _GENOTYPE.fullmatch(_fold(text)) is not None


def _same_case(group: Sequence[str]) -> bool:
    return len(set(map(_tidy, group))) == 1


def _are_words(group: Sequence[str]) -> bool:
    """Like no, No or NO. In a letter or code, such as m, xA or CDe, the case may have a meaning."""
    return not _GENOTYPE.fullmatch(_fold(group[0])) and all(
        _WORDS.fullmatch(text) and not _has_odd_case(text) for text in group
    )


def _has_odd_case(text: str) -> bool:
    return any(w not in (w.lower(), w.upper(), w.capitalize()) for w in _LETTERS.findall(text))


def _are_codes(levels: Collection[str]) -> bool:
    """Whether so many are like xQz that abc and Abc are codes too, and words only by chance."""
    sample = list(levels)[:: len(levels) // limits.LABELS + 1]
    return sum(map(_has_odd_case, sample)) >= max(2, len(sample) / 4)
