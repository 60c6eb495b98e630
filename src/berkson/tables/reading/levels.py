"""From distinct texts to the levels of a factor."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from berkson.errors import InputError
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

# Levels of a published model, whose coefficients do not name every label.
UNNAMED_LEVEL = "(the unnamed level)"  # stands for one label
OTHER_LEVELS = "(any other level)"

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


def with_decimal_point(text: str) -> str:
    found = _WITH_COMMA.fullmatch(text)
    return f"{found[1]}.{found[2]}" if found else text


def learn_levels(counts: Mapping[str, int], use: Use, order: Sequence[str] | None) -> Kind:
    """The labels that occur, less variant spellings, sorted unless they have an order."""
    spellings = _variants(counts, use)
    levels = [level for level in order or () if level in counts]
    if not order:
        levels = sorted({spellings.get(name, name) for name in counts} - {""})
        if all(map(_PLAIN_NUMBER.fullmatch, levels)):
            levels.sort(key=float)
    return Kind(tuple(levels), spellings)


def match_levels(codes: Codes, texts: Sequence[str], kind: Kind, decimal: str = ".") -> Factor:
    """The factor with these levels. A text that is none of them is a problem.

    A new way to type just one of the levels joins `spellings`.
    """
    levels = kind.levels or ()
    positions, markers = _positions(levels, kind.spellings), text_markers(kind.na)
    name = labeller(levels)
    new_codes = [positions[t] if t in positions else positions.get(name(t), -1) for t in texts]
    unseen = [code for code, new in enumerate(new_codes) if new < 0 and texts[code] not in markers]
    if not unseen:
        return Factor(recode(codes, new_codes), kind)
    positions = {name(level): at for level, at in positions.items()} | positions
    by_value, groups, are_codes = _positions_by_value(levels), _by_fold(levels), _are_codes(levels)
    if name is not label:  # 3.2 must not find 3.20
        by_value = {value: at for value, at in by_value.items() if "." not in levels[at]}
    reasons, spellings = {}, {}
    for code in unseen:
        text, alike = name(texts[code]), groups.get(_fold(texts[code]), [])
        bare = name(with_decimal_point(text) if decimal == "," else unwrapped(text))
        if bare in positions:
            new_codes[code] = positions[bare]
        elif (value := value_of(texts[code], decimal)) in by_value:
            new_codes[code] = by_value[value]
        elif text in markers:
            continue
        elif len(alike) == 1 and (
            _same_case([text, *alike]) or (not are_codes and _are_words([text, *alike]))
        ):
            new_codes[code], spellings[text] = positions[alike[0]], alike[0]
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


def _positions(levels: Sequence[str], spellings: Mapping[str, str]) -> dict[str, int]:
    positions = {level: position for position, level in enumerate(levels)}
    variants = {text: positions[level] for text, level in spellings.items() if level in positions}
    return variants | positions


def value_of(text: str, decimal: str) -> float | None:
    """What "007", "7,0" and "7e0" share, "TRUE" with 1, and a float32 with its float64."""
    numeral = BOOLEANS.get(text.lower()) or parse_numeral(text)
    value = numeral.value(decimal) if numeral and not numeral.unit else in_days(text)
    if value is None or not abs(value) < 2**53:  # Long codes that differ can round to one float.
        return None
    return (
        float(str(np.float32(value))) if value % 1 and float(np.float32(value)) == value else value
    )


def _positions_by_value(levels: Sequence[str]) -> dict[float | None, int]:
    sharing = defaultdict(list)
    for position, level in enumerate(levels):
        sharing[value_of(level, ".")].append(position)
    sharing.pop(None, None)
    return {value: found[0] for value, found in sharing.items() if len(found) == 1}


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
    # This spares work on the names of a million clusters.
    is_tidy = joined.isascii() and joined.isprintable() and " " not in joined and "." not in joined
    if len(set(map(str.lower if is_tidy else _fold, texts))) == len(texts):
        return []
    return [(key, group) for key, group in _by_fold(texts).items() if len(group) > 1]


def _variants(counts: Mapping[str, int], use: Use) -> dict[str, str]:
    """Other ways to type a listed or commoner level: in case, width, spacing or a full stop."""
    listed, spellings = set(use.listed), {}
    groups = _alike({*counts, *listed})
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
    return sum(map(_has_odd_case, levels)) >= max(2, len(levels) / 4)
