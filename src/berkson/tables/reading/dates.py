"""Recognising dates and times, which are neither numbers nor categories."""

import re
from collections.abc import Sequence

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = (
    r"[0-9]{4}[-/.年][0-9]{1,2}[-/.月][0-9]{1,2}日?"
    r"|[0-9]{1,2}(?P<mark>[-/.])[0-9]{1,2}(?P=mark)([0-9]{4}|[0-9]{2})"
    rf"|[0-9]{{1,2}}[- ]?{_MONTH}[- ]?[0-9]{{2,4}}"
    rf"|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}}"
)
_DATE = re.compile(rf"({_DAY})([ T,]+[0-9]{{1,2}}:[0-9]{{2}}.*)?", re.IGNORECASE)


def holds_dates(levels: Sequence[str]) -> bool:
    """Whether most of these texts name a day, perhaps with a time. They need not be understood."""
    sample = levels[:: len(levels) // 50 + 1]
    return sum(bool(_DATE.fullmatch(text)) for text in sample) * 2 > len(sample)
