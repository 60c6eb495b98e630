import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from berkson.present.cells import format_cell
from berkson.present.records import Document, Estimate, Heading, Labelled, Notice, Table

COLUMNS = [Heading("term", "Term", "text"), Heading("odds", "Odds ratio"), Heading("p", "p", "p")]


def document(name):
    rows = [(name, Estimate(2.0, 1.5, np.inf), np.float64(2e-5)), ("b", np.nan, None)]
    return Document([name, Notice(name), Table("terms", name, COLUMNS, rows, [name])])


@pytest.mark.parametrize(
    ("cell", "format", "shown"),
    [
        (1.5, "number", "1.500"),
        (999.97, "number", "1,000"),
        (1.234e-5, "number", "1.23e-05"),
        (np.int64(12345), "count", "12,345"),
        (-1e-9, ".3f", "0.000"),
        (0.0004, "p", "<0.001"),
        (-np.inf, ".3f", "-inf"),
        (Estimate(0.5, 0.25, 0.75), ".0%", "50% (25% to 75%)"),
        (Estimate(0.5, np.nan, np.nan), ".1f", "0.5"),
        (Labelled("auc", "AUC"), "text", "AUC"),
    ],
)
def test_cells_are_rounded_for_reading(cell, format, shown):
    assert format_cell(cell, format) == shown


@given(st.text(max_size=200))
@settings(derandomize=True, deadline=None, max_examples=60)
def test_any_name_fits_80_columns_and_holds_no_control_codes(name):
    lines = str(document(name + "\x1b[2J\u202e")).split("\n")
    assert max(map(cell_len, lines)) <= 80
    assert not any(ord(letter) < 32 or letter == "\u202e" for line in lines for letter in line)


def test_a_wide_table_continues_in_panels_and_keeps_every_number():
    columns = [COLUMNS[0], *(Heading(f"c{j}", f"Heading {j}", ".5f") for j in range(20))]
    text = str(Table("wide", "Wide", columns, [["名前" * 30, *range(100, 120)]]))
    assert max(map(cell_len, text.splitlines())) <= 80
    assert all(f"{value}.00000" in text for value in range(100, 120))


def test_names_stay_text_in_html():
    page = document('<script>"a"</script>')._repr_html_()
    assert "<script>" not in page
    assert page.count("&lt;script&gt;&quot;a&quot;") == 5


def test_json_and_frames_hold_the_unrounded_values():
    content = json.loads(json.dumps(document("a").to_dict(), allow_nan=False))
    assert content["tables"]["terms"] == [
        {"term": "a", "odds": 2.0, "odds_lower": 1.5, "odds_upper": "inf", "p": 2e-5},
        {"term": "b", "odds": None, "p": None},
    ]
    assert document("a").tables["terms"].to_frame().loc["a", "odds_upper"] == np.inf


def test_a_p_value_continues_with_its_estimate():
    columns = [COLUMNS[0], *[Heading("odds", "Odds ratio"), Heading("p", "p", "p")] * 2]
    cells = Estimate(12.25, 10.25, 14.75), 0.0001
    panels = str(Table("t", "", columns, [["a_name_of_twenty_four___", *cells * 2]])).split("\n\n")
    assert [(each.count("12.25"), each.count("<0.001")) for each in panels] == [(1, 1), (1, 1)]
