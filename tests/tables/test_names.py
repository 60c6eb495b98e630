"""The one search that spares a column of identifiers from being parsed cell by cell."""

from itertools import product

from berkson.tables.reading.numerals import are_names, parse_numeral

PIECES = ["u", "e", "E", "5", "-", "_", " ", "\n", "$", "USD", "Rs", "Inf", "inity", "é", "."]


def test_no_numeral_passes_for_a_name():
    texts = ["".join(parts) for count in (1, 2, 3) for parts in product(PIECES, repeat=count)]
    numerals = list(filter(parse_numeral, texts))
    assert {"USD 5", "Infinity", "5e5", "$5"} <= set(numerals)
    assert not any(are_names(["u1", text]) or are_names([text, "u1"]) for text in numerals)


def test_identifiers_are_names():
    assert are_names(["u17", "A-3f", "site_2", "e5"])
