"""The ways in which files say that a value is missing."""

# "None" and "Na" are absent on purpose: they name real categories.
USUAL_MARKERS = frozenset(
    ["", "NA", "N/A", "n/a", "N/a", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?", "."]
) | {"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"}

# Among numbers these can mean nothing else. They are compared in lower case.
_AMONG_NUMBERS = frozenset(
    ["-", "--", "\u2013", "\u2014", "..", "na", "n.a.", "n/a", "nan", "null", "#nv"]
)

# These may be a category beside 0, 1 and 2, but not beside a measurement.
WORDS_FOR_MISSING = frozenset(["none", "missing", "unknown"])


def text_markers(na: tuple[str, ...] | None) -> frozenset[str]:
    return USUAL_MARKERS if na is None else frozenset(["", *(marker.strip() for marker in na)])


GAPS_IN_NUMBERS = USUAL_MARKERS | _AMONG_NUMBERS  # as they are usually spelt


def marks_missing_number(text: str) -> bool:
    return text in USUAL_MARKERS or text.lower() in _AMONG_NUMBERS
