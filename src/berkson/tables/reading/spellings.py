"""Which texts are other ways to type one word, and which are codes whose letter case matters."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from berkson.tables import limits
from berkson.tables.reading.options import Use

# A spelling is a slip if another is at least this many times as common.
RARE_RATIO = 10

# AA, Aa, a/a, AaBb: here letter case is the information, however rare a spelling is.
_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1 ?)+")
# Two letters are as often a symbol, as Co and CO are.
_WORDS = re.compile(r"(?i:no\.?)|[^\W\d_]{2}(?:\D| \d+\b)+")
_LETTERS = re.compile(r"[^\W\d_]+")


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).removesuffix(".").split())


def fold(text: str) -> str:
    return _tidy(text).casefold()


def by_fold(texts: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[fold(text)].append(text)
    return groups


def may_have_variants(texts: Collection[str]) -> bool:
    """A quick test, which spares folding a million identifiers one by one."""
    joined = "\0".join(texts)
    if not joined.isascii():
        return True
    bare = "".join(joined.replace(".", "").split())
    is_uniform = bare == joined and joined in (joined.lower(), joined.upper())
    return not is_uniform and len({*bare.lower().split("\0")}) < len(texts)


def lookalikes(levels: Sequence[str]) -> list[str]:
    """The first levels that differ only as variant spellings do, genotypes aside."""
    return next((group for key, group in _alike(levels) if not _GENOTYPE.fullmatch(key)), [])


def _alike(texts: Collection[str]) -> list[tuple[str, list[str]]]:
    groups = by_fold(texts) if may_have_variants(texts) else {}
    return [(key, group) for key, group in groups.items() if len(group) > 1]


def variant_spellings(counts: Mapping[str, int], use: Use) -> dict[str, str]:
    """Other ways to type a listed or commoner level: in case, width, spacing or a full stop."""
    listed, spellings = set(use.listed), {}
    groups = _alike({*counts, *listed} if listed else counts)
    are_codes = bool(groups) and look_like_codes(counts)
    has_two_classes = use.is_outcome and len(by_fold(counts)) == 2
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
            is_word = not are_codes and are_words([main, text, *common])
            is_typed = is_word or (are_answers and key.isalpha())
            is_rare = counts[text] * RARE_RATIO <= counts.get(main, 0)
            is_slip = (is_rare or use.is_outcome) and same_case([text, main])
            # A model keeps no spellings of its clusters, so saved ones depend on this rule.
            if is_slip or (is_typed and (is_rare or not use.names_clusters)):
                spellings[text] = main
    return dict(sorted(spellings.items()))


def is_code(text: str) -> bool:
    """Like xA or Aa, whose case means something even in an outcome."""
    return _has_odd_case(text) or _GENOTYPE.fullmatch(fold(text)) is not None


def same_case(group: Sequence[str]) -> bool:
    return len(set(map(_tidy, group))) == 1


def are_words(group: Sequence[str]) -> bool:
    """Like no, No or NO. In a letter or code, such as m, xA or CDe, the case may have a meaning."""
    return not _GENOTYPE.fullmatch(fold(group[0])) and all(
        _WORDS.fullmatch(text) and not _has_odd_case(text) for text in group
    )


def _has_odd_case(text: str) -> bool:
    return any(w not in (w.lower(), w.upper(), w.capitalize()) for w in _LETTERS.findall(text))


def look_like_codes(levels: Collection[str]) -> bool:
    """Whether so many are like xQz that abc and Abc are codes too, and words only by chance."""
    sample = list(levels)[:: len(levels) // limits.LABELS + 1]
    return sum(map(_has_odd_case, sample)) >= max(2, len(sample) / 4)
