"""From distinct texts to the levels of a factor."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from berkson.tables.reading.columns import Factor, Kind, label
from berkson.tables.reading.markers import text_markers
from berkson.tables.reading.numerals import parse_numeral, unwrapped
from berkson.tables.reading.options import Use

# A spelling is a slip if another is at least this many times as common.
RARE_RATIO = 10

# AA, Aa, a/a, AaBb: here letter case is the information, however rare a spelling is.
_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1 ?)+")
# Two letters are as often a symbol, as Co and CO are.
_WORDS = re.compile(r"(?i:no\.?)|[^\W\d_]{2}\D+")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")

Codes = NDArray[np.int32]


def count_codes(codes: Codes, n_texts: int) -> list[int]:
    counts: list[int] = np.bincount(codes + 1, minlength=n_texts + 1)[1:].tolist()
    return counts


def recode(codes: Codes, new_codes: Sequence[int]) -> Codes:
    # The added last entry is what code -1 looks up.
    return np.array([*new_codes, -1], dtype=np.int32).take(codes)


def problems_by_row(codes: Codes, reasons: Mapping[int, str]) -> dict[int, str]:
    if not reasons:
        return {}
    rows = np.flatnonzero(np.isin(codes, list(reasons)))
    return {
        row: reasons[code] for row, code in zip(rows.tolist(), codes[rows].tolist(), strict=True)
    }


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def learn_levels(
    codes: Codes,
    texts: Sequence[str],
    markers: frozenset[str],
    keep_order: bool = False,
    use: Use = Use(),  # noqa: B008 (frozen)
    rows: Sequence[int] | None = None,  # how many hold each text, if that is known
) -> Factor:
    """The factor whose levels are the texts that occur, less markers and slips of spelling."""
    labels = [None if text in markers else label(text) for text in texts]
    counts: dict[str, int] = defaultdict(int)
    for name, count in zip(labels, rows or count_codes(codes, len(texts)), strict=True):
        if name and count:
            counts[name] += count
    spellings = {} if keep_order and not use.is_outcome else _variants(counts, use)
    levels = [name for name in counts if name not in spellings]
    if not keep_order:
        levels.sort()
        if all(map(_PLAIN_NUMBER.fullmatch, levels)):
            levels.sort(key=float)
    positions = _positions(levels, spellings)
    new_codes = [positions.get(name or "", -1) for name in labels]
    return Factor(recode(codes, new_codes), Kind(tuple(levels), spellings))


def match_levels(codes: Codes, texts: Sequence[str], kind: Kind, decimal: str = ".") -> Factor:
    """The factor with a fitted model's levels. A text that is none of them is a problem.

    A spelling of just one level that the fit never met is a rare variant, and joins `spellings`.
    """
    positions = _positions(kind.levels or (), kind.spellings)
    markers = text_markers(kind.na)
    new_codes = [positions.get(label(text), -1) for text in texts]
    unseen = [code for code, new in enumerate(new_codes) if new < 0 and texts[code] not in markers]
    by_value = _positions_by_value(kind.levels or ()) if unseen else {}
    groups = _by_fold(kind.levels or ()) if unseen else {}
    reasons, spellings = {}, {}
    for code in unseen:
        text, key = label(texts[code]), _fold(texts[code])
        alike = groups.get(key, [])
        if (bare := unwrapped(text)) in positions:
            new_codes[code] = positions[bare]
        elif (value := _value_of(texts[code], decimal)) in by_value:
            new_codes[code] = by_value[value]
        elif text in markers:
            continue
        elif len(alike) == 1 and len(key) > 1 and not _GENOTYPE.fullmatch(key):
            new_codes[code], spellings[text] = positions[alike[0]], alike[0]
        else:
            hint = f" (the model has {quoted(alike[0])})" if alike else ""
            reasons[code] = f"unseen level {quoted(text)}{hint}"
    if spellings:
        kind = replace(kind, spellings={**kind.spellings, **spellings})
    return Factor(recode(codes, new_codes), kind, problems_by_row(codes, reasons))


def lookalikes(levels: Sequence[str]) -> list[str]:
    """The first levels that differ only as variant spellings do, genotypes aside."""
    return next((group for key, group in _alike(levels) if not _GENOTYPE.fullmatch(key)), [])


def _positions(levels: Sequence[str], spellings: Mapping[str, str]) -> dict[str, int]:
    positions = {level: position for position, level in enumerate(levels)}
    variants = {text: positions[level] for text, level in spellings.items() if level in positions}
    return variants | positions


def _value_of(text: str, decimal: str) -> float | None:
    """What "007", "7,0" and "7e0" share, and "TRUE" shares with 1."""
    if text.lower() in ("true", "false"):
        return float(text.lower() == "true")
    numeral = parse_numeral(text)
    value = numeral.value(decimal) if numeral and not numeral.unit else None
    # Long codes that differ can round to the same float.
    return value if value is not None and abs(value) < 2**53 else None


def _positions_by_value(levels: Sequence[str]) -> dict[float | None, int]:
    sharing = defaultdict(list)
    for position, level in enumerate(levels):
        sharing[_value_of(level, ".")].append(position)
    sharing.pop(None, None)
    return {value: found[0] for value, found in sharing.items() if len(found) == 1}


def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().removesuffix(".").split())


def _by_fold(texts: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[_fold(text)].append(text)
    return groups


def _alike(texts: Collection[str]) -> list[tuple[str, list[str]]]:
    joined = "".join(texts)
    # Both spare work on the names of a million clusters.
    if (joined.isascii() and joined.isdigit()) or len(set(map(_fold, texts))) == len(texts):
        return []
    return [(key, group) for key, group in _by_fold(texts).items() if len(group) > 1]


def _variants(counts: Mapping[str, int], use: Use) -> dict[str, str]:
    """Spellings that differ from a commoner one only in case, width, spacing or a full stop."""
    spellings = {}
    for key, group in _alike(counts):
        if _GENOTYPE.fullmatch(key) and not use.is_outcome:
            continue
        common, *others = sorted(group, key=lambda text: (-counts[text], text))
        # A model keeps no spellings of its clusters, so saved ones depend on how these are read.
        are_words = not use.names_clusters and all(map(_is_in_words, group))
        for text in others:
            is_rare = counts[text] * RARE_RATIO <= counts[common]
            if use.is_outcome or is_rare or are_words:
                spellings[text] = common
    return spellings


def _is_in_words(text: str) -> bool:
    """Like no, No or NO. In a letter or code, such as m or CDe, the case may have a meaning."""
    usual = text.lower(), text.upper(), text.capitalize(), text.title()
    return text in usual and _WORDS.fullmatch(text) is not None
