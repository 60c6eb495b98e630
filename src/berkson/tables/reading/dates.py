"""Dates and times, which are neither numbers nor categories, and durations, which are numbers."""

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
_SECONDS = r"([0-9]{2}:[0-9]{2}:[0-9]{2})(?:\.([0-9]{1,9}))?"
_ISO_TIME = re.compile(
    rf"(?:([0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}})[ T])?{_SECONDS}(Z|[-+][0-9]{{2}}:?[0-9]{{2}})?"
)
_DAYS = re.compile(r"-?[0-9]+ days( [-+0-9]|$)")
_DURATION = re.compile(
    r"(?:(-?[0-9]{1,9}) days?,? ?)?(?:\+?([0-9]{1,2}):([0-9]{2}):([0-9]{2})(?:\.([0-9]{1,9}))?)?"
)


def holds_dates(levels: Sequence[str]) -> bool:
    """Whether most of these texts name a day, perhaps with a time. They need not be understood."""
    sample = levels[:: len(levels) // 50 + 1]
    return sum(bool(_DATE.fullmatch(text)) for text in sample) * 2 > len(sample)


def time_label(text: str) -> str:
    """One spelling for a time or duration that pandas, polars and Arrow each write in their own."""
    if _DAYS.match(text) and (nanoseconds := _nanoseconds(text)) is not None:
        return duration_label(nanoseconds)
    if not (found := _ISO_TIME.fullmatch(text)):
        return text
    day, clock, fraction, zone = found.groups("")
    zone = "+00:00" if zone == "Z" else zone and f"{zone[:3]}:{zone[-2:]}"
    clock += _fraction(fraction)
    return day if day and clock == "00:00:00" and not zone else f"{day} {clock}{zone}".lstrip()


def duration_label(nanoseconds: int) -> str:
    seconds, fraction = divmod(nanoseconds, 10**9)
    days, seconds = divmod(seconds, 86_400)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    clock += _fraction(f"{fraction:09}")
    return f"{days} days" if clock == "00:00:00" else f"{days} days {clock}"


def in_days(text: str) -> float | None:
    """The length of a duration as pandas or Python writes it."""
    nanoseconds = _nanoseconds(text)
    return None if nanoseconds is None else nanoseconds / (86_400 * 10**9)


def are_durations(texts: Sequence[str]) -> bool:
    """Whether a program wrote these. "30 days" and "60 days" alone may be a person's categories."""
    return all(_DAYS.match(text) and in_days(text) is not None for text in texts) and any(
        ":" in text or text in ("0 days", "1 days") for text in texts
    )


def _nanoseconds(text: str) -> int | None:
    if not text or not (found := _DURATION.fullmatch(text)):
        return None
    days, hours, minutes, seconds = map(int, found.groups("0")[:4])
    seconds += ((days * 24 + hours) * 60 + minutes) * 60
    return seconds * 10**9 + int((found[5] or "").ljust(9, "0"))


def _fraction(digits: str) -> str:
    digits = digits.rstrip("0")
    return digits and f".{digits:0<6}"
