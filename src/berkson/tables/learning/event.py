"""Which of two classes is the event, when the user has not said. No count can reverse it."""

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.tables.formula.expression import level_number
from berkson.tables.reading.columns import Kind
from berkson.tables.recipe.outcome import Reason

_CONVENTIONAL = {
    ("0", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"),
    ("f", "t"), ("n", "y"), ("neg", "pos"), ("absent", "present"), ("control", "case"),
    ("good", "bad"), ("alive", "dead"), ("survived", "died"), ("benign", "malignant"),
    ("normal", "abnormal"), ("ham", "spam"),
}  # fmt: skip


def default_event(name: str, kind: Kind, totals: Array) -> tuple[str, Reason]:
    pair, spellings = kind.levels or (), kind.spellings
    for other, event in (pair, pair[::-1]):
        if (other.casefold(), event.casefold()) in _CONVENTIONAL:
            return event, "conventional"
    if {spellings.get("0"), spellings.get("1")} == set(pair):  # Stata's and SPSS's value labels
        return spellings["1"], "conventional"
    first, second = map(level_number, pair)
    if first is not None and second is not None and first != second:
        return pair[second > first], "larger"
    # By the alphabet, since a category's order may be that in which a subgroup's rows came.
    later = int(pair[1].casefold() > pair[0].casefold())
    if totals[later] < totals[1 - later]:
        return pair[later], "rarer"
    raise InputError(
        f"Which class of {name!r} is the event, {pair[0]!r} or {pair[1]!r}? "
        f"Say which with positive={pair[1 - later]!r}, for instance, or --positive."
    )
