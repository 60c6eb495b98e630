"""Numbers or categories, missing values, spellings, and the choice of predictors."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import berkson
from berkson import InputError
from berkson.tables.learning.predictors import choose_predictors, target_formula
from berkson.tables.opening import open_source
from berkson.tables.reading.columns import Factor, Kind
from berkson.tables.reading.numerals import parse_numeral
from berkson.tables.reading.options import ReadOptions, Use

MEASURED = [str(50 + i) for i in range(40)]


@pytest.fixture
def column(tmp_path):
    def source(cells, **options):
        pd.DataFrame({"row": range(len(cells)), "x": cells}).to_csv(tmp_path / "d.csv", index=False)
        return open_source(tmp_path / "d.csv", ReadOptions(**options))

    return source


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["0", "1", "2", "3+"] * 5, ("0", "1", "2", "3+")),
        (["0", "1", "2"] * 30 + ["3+"], ("0", "1", "2", "3+")),
        (["AA"] * 200 + ["Aa"] * 15 + ["aa"], ("AA", "Aa", "aa")),
        (["m", "M", "f"] * 5, ("M", "f", "m")),
        (["male", "female"] * 20 + ["Male"], ("female", "male")),
        (["No", "no", "NO", "No", "Yes", "Yes", "YES"], ("No", "Yes")),
        (["aB3", "Ab3", "mPa", "MPa"] * 2, ("Ab3", "MPa", "aB3", "mPa")),
        (["02134", "10001", "NA", "94110"], ("02134", "10001", "94110")),
        (['="02134"', '="10001"'], ("02134", "10001")),
        (["02134", "10001"] * 20 + ["unknown"], ("02134", "10001", "unknown")),
        ([" 06037", " 36061"], ("06037", "36061")),
        (["AB", "Ab", "ab", "Co", "CO"] * 2, ("AB", "Ab", "CO", "Co", "ab")),
        (["CDe", "Cde", "cde", "CDE"] * 2, ("CDE", "CDe", "Cde", "cde")),
        (["None", "Mild", "NA"], ("Mild", "None")),
        (["1", "1.0", "2", "other"] * 3, ("1", "2", "other")),
        (["5mg", "10mg"] * 5, ("10mg", "5mg")),
        (["0_no", "1_yes"], ("0_no", "1_yes")),
        (["50-", "55-"], ("50-", "55-")),
        (["xA"] * 90 + ["xa", "Qb"], ("Qb", "xA", "xa")),
        (["no"] * 40 + ["No"] * 20 + ["nO", "yes"], ("nO", "no", "yes")),
        (["m"] * 90 + ["M", "f"], ("M", "f", "m")),
        (["abc"] * 90 + ["Abc", "xQz", "pRt"], ("Abc", "abc", "pRt", "xQz")),
        (["Type 1", "Don't know"] * 2 + ["type 1", "Don't Know"], ("Don't know", "Type 1")),
        (["1", "2", "3", "1,3", "2,3"], ("1", "1,3", "2", "2,3", "3")),
        (["1", "3,1", "4,2,1", "12"], ("1", "12", "3,1", "4,2,1")),
        (["+", "-"] * 5, ("+", "-")),
        (["caf\u00e9", "cafe\u0301", "bar"], ("bar", "caf\u00e9")),
    ],
)
def test_factors(column, cells, levels):
    assert column(cells).read(["x"])["x"].levels == levels


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "NA", "n/a", "#N/A", "-", "", "2"], [1, *[np.nan] * 5, 2]),
        (["0", "0.5", "007.25", "10"], [0, 0.5, 7.25, 10]),
        (["TRUE", "false", "NA"], [1, 0, np.nan]),
        (["TRUE", "0", "1.0"], [1, 0, 1]),
        (["1", "1,5", "2", "4,5", "5"], [1, 1.5, 2, 4.5, 5]),
        (["1,2", "1,3", "1,4", "2,6"], [1.2, 1.3, 1.4, 2.6]),
        (["2.73-", "1.5-"], [-2.73, -1.5]),
        (["1 days", "0 days 06:00:00", "-1 days +12:00:00"], [1, 0.25, -0.5]),
        (["12%", "7.5%"], [0.12, 0.075]),
        (["$1,200", "-$3.50"], [1200, -3.5]),
        (["12,34,567.5", "1'000"], [1234567.5, 1000]),
        ([f"{text} kg" for text in MEASURED], range(50, 90)),
        ([f"{text} kilograms" for text in MEASURED], range(50, 90)),
        ([f"{text} m2" for text in MEASURED], range(50, 90)),
        ([f"USD {text}" for text in MEASURED], range(50, 90)),
        ([f"R$ {text}" for text in MEASURED], range(50, 90)),
        (["'25", '="007"', "\u200e3"], [25, 7, 3]),
        (["50%", "7%", "0", "150%", "1.2"], [0.5, 0.07, 0, 1.5, 1.2]),
        ([*MEASURED, "None"], [*range(50, 90), np.nan]),
    ],
)
def test_numbers(column, cells, values):
    np.testing.assert_equal(column(cells).read(["x"])["x"].values, list(values))


@pytest.mark.parametrize(
    "cells",
    [
        [*MEASURED, "12 kg"],
        [*(f"012{text}" for text in MEASURED), "12 kg"],
        [*MEASURED, "12%"],
        [*MEASURED, "inf"],
        [*(f"{text}%" for text in MEASURED), "12"],
        MEASURED + ["<50"] * 200,
        ["0", "1"] * 20 + ["l"],
    ],
)
def test_a_number_column_with_other_cells_names_the_first(column, cells):
    with pytest.raises(InputError, match="Column 'x', row 42: "):
        column(cells).read(["x"])


def test_numbers_taken_for_categories_are_announced(column):
    (notice,) = column(["1", "2", "many"]).read(["x"]).notices
    assert "categories" in notice
    assert "'many'" in notice


@pytest.mark.parametrize(
    ("cells", "n_notices"),
    [
        (["2 kg", "3 kg", "5 kg"], 1),
        ([f"{text} years old" for text in MEASURED], 1),
        ([f"about {text}" for text in MEASURED], 1),
        (["site 1", "site 2", "site 3"], 0),
        (["18-24", "25-34", "35-44"], 0),
    ],
)
def test_numbers_within_other_text_are_announced(column, cells, n_notices):
    notices = column(cells).read(["x"]).notices
    assert ["only in their digits" in notice for notice in notices] == [True] * n_notices


@pytest.mark.parametrize("mark", ["", "'"])
@pytest.mark.parametrize(
    "cells",
    [
        ["05", "7", "12"],
        [f"{hour:02}" for hour in range(24)],
        [f"{pressure:03}" for pressure in range(80, 180)],
        [f"{hour:02}{minute:02}" for hour in range(24) for minute in range(60)],
        [f"{income:07}" for income in range(9_137, 150_000, 101)],
        [f"{income:05}" for income in range(5_000, 90_000, 500)],
    ],
)
def test_padded_quantities_stay_numbers_and_are_announced(column, cells, mark):
    table = column([mark + cell for cell in cells]).read(["x"])
    assert table["x"].values.tolist() == list(map(int, cells))
    assert "leading zeros" in table.notices[0]


def test_a_feature_of_many_codes_needs_declaring(column):
    source = column([f"{4_321 + 97 * row:05}" for row in range(300)])
    formula, _ = target_formula(source, "row", ["x"], [])
    with pytest.raises(InputError, match=r"looks like codes.*C\(\).*I\(\)"):
        berkson.fit(formula, source)


def test_a_marker_does_not_make_codes_numbers(column):
    table = column(["02134", "-9", "10001"], na=("-9",)).read(["x"])
    assert table["x"].levels == ("02134", "10001")


def test_long_codes_marked_as_text_are_scored(column):
    codes = [f"0{10**18 + last}" for last in (1, 2)]
    source = column([f'="{code}"' for code in codes])
    kind = source.read(["x"])["x"].kind
    assert kind.levels == tuple(codes)
    assert source.read_as({"x": kind})["x"].codes.tolist() == [0, 1]


def test_clusters_keep_their_letter_case():
    rng = np.random.default_rng(0)
    data = {"y": rng.integers(0, 2, 80), "site": ["Leeds", "LEEDS", "York", "Hull"] * 20}
    model = berkson.fit("y ~ 1", data, cluster="site")
    assert model.statistics.n_clusters == 4
    assert "kept apart: 'LEEDS', 'Leeds'" in model.notices[-1]
    assert len(model.diagnostics(data)) == 80


def test_spellings_that_stay_apart_are_announced(column):
    (notice,) = column(["m", "M", "f"] * 5).read(["x"]).notices
    assert "kept apart: 'M', 'm'" in notice


@pytest.fixture
def postcodes(tmp_path):
    """With so many other columns that they are parsed together."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 25))).add_prefix("x")
    frame["zip"], frame["y"] = rng.choice(["02134", "10001", "94110"], 300), rng.integers(0, 2, 300)
    frame.to_csv(tmp_path / "d.csv", index=False)
    return frame, tmp_path / "d.csv"


def test_postcodes_are_categories(postcodes):
    frame, path = postcodes
    model = berkson.fit("y ~ .", path)
    expected = berkson.fit("y ~ .", frame.astype({"zip": "category"}))
    pd.testing.assert_series_equal(model.coef, expected.coef)
    assert "'zip' has leading zeros, as in '02134'" in model.notices[0]
    without_zeros = frame.astype({"zip": int})
    np.testing.assert_allclose(model.predict(without_zeros), model.predict(path))


@pytest.mark.parametrize("term", ["I(zip)", "log(zip)"])
def test_arithmetic_makes_padded_digits_numbers(postcodes, term):
    frame, path = postcodes
    model = berkson.fit(f"y ~ {term}", path, counts="zip")
    expected = berkson.fit(f"y ~ {term}", frame.astype({"zip": int}), counts="zip")
    assert model.recipe == expected.recipe and not model.notices


def test_a_model_that_has_a_number_reads_padded_digits_as_one(postcodes):
    frame, path = postcodes
    numbers = frame.astype({"zip": int})
    model = berkson.fit("y ~ zip", numbers)
    assert model.predict(path).equals(model.predict(numbers))
    assert model.term_tests(path).equals(model.term_tests(numbers))


def test_scoring_merges_a_new_spelling_only_where_case_cannot_matter(column):
    kind = Kind(("Aa", "North", "Polish", "m", "polish"))
    table = column(["NORTH", "aa", "M", "POLISH"]).read_as({"x": kind})
    assert table["x"].codes.tolist() == [1, -1, -1, -1]
    assert table.notices == ["Column 'x' has a variant spelling: read 'NORTH' as 'North'."]


def test_listed_levels_stay_apart():
    cells = ["left"] * 40 + ["Left"] * 4 + ["right"] * 4 + ["RIGHT"] * 10
    data = pd.DataFrame({"y": np.arange(58) % 2, "x": cells})
    model = berkson.fit("y ~ C(x, levels=['left', 'Left', 'right'])", data)
    assert model.design.variables["x"].levels == ("left", "Left", "right")
    outcome = open_source(data.astype("category")).read({"x": Use(is_outcome=True)})["x"]
    assert len(outcome.levels) == 4


def test_scoring_keeps_a_new_code_apart(column):
    assert column(["xa", "xA"]).read_as({"x": Kind(("Qb", "xA"))})["x"].codes.tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("cells", "n_classes"),
    [
        (["y", "Y", "n"], 2),
        (["yes", "yES", "no"], 2),
        (["AA", "Aa", "aa"], 3),
        (["xA", "xa", "b"], 3),
    ],
)
def test_the_classes_of_an_outcome(column, cells, n_classes):
    assert len(column(cells).read({"x": Use(is_outcome=True)})["x"].levels) == n_classes


def test_a_row_alone_is_read_with_the_marks_of_the_fit(column):
    kinds = {"x": column(["1,25", "0,5", "3,125"]).read(["x"])["x"].kind}
    assert open_source({"x": "1,234"}).read_as(kinds)["x"].values.tolist() == [1.234]
    kinds = {"x": column(["12%", "55%"]).read(["x"])["x"].kind}
    for cells in ([0.55, 55], ["0.55", "55"]):
        read = open_source({"x": cells}).read_as(kinds)["x"]
        assert read.values[0] == 0.55 and "has no % sign" in read.problems[1]


def test_the_outcome_merges_every_spelling(column):
    table = column(["yes", "Yes", "no", "no"]).read({"x": Use(is_outcome=True)})
    assert len(table["x"].levels) == 2
    assert "variant spellings" in table.notices[0]


def test_markers_are_named_and_can_be_set(column):
    cells = ["EU", "NA", "NA", "?"]
    assert "x ('NA' x2, '?' x1)" in column(cells).read(["x"]).notices[0]
    learnt = column(cells, na=("?",)).read(["x"])["x"]
    assert learnt.levels == ("EU", "NA")
    assert column(["NA", "?"]).read_as({"x": learnt.kind})["x"].codes.tolist() == [1, -1]


def test_a_numeric_marker_is_remembered(column):
    learnt = column(["3", "-99", "-99.0"], na=("-99",)).read(["x"])["x"]
    assert learnt.missing.tolist() == [False, True, True]
    assert open_source({"x": [-99, 1]}).read_as({"x": learnt.kind})["x"].missing.tolist() == [1, 0]


def test_scoring_reads_each_cell_alone_as_in_a_batch(column):
    kind = Kind(("1", "2.5", "Aa", "male"), {"Male": "male"})
    cells = ["1.0", "01", "2.50", "Male", "aa", "NA"]
    batch = column(cells).read_as({"x": kind})["x"]
    assert batch.codes.tolist() == [0, 0, 1, 3, -1, -1]
    assert batch.problems == {4: "unseen level 'aa' (the model has 'Aa')"}
    alone = [column([cell]).read_as({"x": kind})["x"].codes[0] for cell in cells]
    assert alone == batch.codes.tolist()


def test_scoring_lists_unusable_numbers(column):
    read = column(["7", "12 kg", "inf", "5%", ""]).read_as({"x": Kind()})["x"]
    assert read.missing.tolist() == [False, True, True, True, True]
    assert sorted(read.problems) == [1, 2, 3]


def test_long_codes_stay_distinct(column):
    read = column(["9007199254740993", "9007199254740992"]).read(["x"], categorical=["x"])
    assert len(read["x"].levels) == 2


@settings(derandomize=True, max_examples=200)
@given(st.integers(-(10**12), 10**12), st.sampled_from([",", " ", "'", "\u00a0"]))
def test_grouped_numerals(cents, mark):
    text = f"{cents / 100:,.2f}"
    assert parse_numeral(text.replace(",", mark)).value("") == cents / 100
    assert parse_numeral(text.translate(str.maketrans(",.", ".,"))).value("") == cents / 100


@pytest.fixture
def export():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.integers(0, 2, 60),
            "PatientID": rng.permutation(9000)[:60],
            "uid": np.arange(60) + 10**18,
            "n": np.arange(1, 61),
            "code": [f"K{i}" for i in range(60)],
            "comment": [f"seen on ward {i}" for i in range(60)],
            "visit": pd.date_range("2024-01-01", periods=5).repeat(12),
            "born": [f"{i % 4 + 1}/3/1990" for i in range(60)],
            "blank": np.nan,
            "income": rng.permutation(90_000)[:60],
            "PatientRevenue": rng.permutation(90_000)[:60],
            "lipid": rng.permutation(900)[:60],
            "year": np.arange(1960, 2020),
            "ward": rng.integers(1, 4, 60),
            "home town": rng.choice(["Oslo", "La Paz"], 60),
        }
    )


def test_identifiers_text_dates_and_empty_columns_are_left_out(export):
    names, (notice,) = choose_predictors(open_source(export), ["y"])
    assert names == ["income", "PatientRevenue", "lipid", "year", "ward", "home town"]
    assert "'PatientID', 'uid', 'n', 'code' (identifier); 'comment' (free text)" in notice
    assert "'visit', 'born' (dates); 'blank' (empty)" in notice


def test_many_texts_are_judged_as_a_few_are(export):
    many = export.sample(3000, replace=True, random_state=0)[["y", "ward"]].reset_index(drop=True)
    many["code"] = [f"K{i}" if i % 7 else None for i in range(3000)]
    many["serial"] = [f"{i:06}" for i in range(3000)]
    many["account"] = [f"{i * 31:05}" for i in range(3000)]
    many["seen"] = pd.date_range("2024-01-01", periods=1200, freq="h")[np.arange(3000) % 1200]
    many["price"] = [f"${i:,}.50" for i in range(3000)]
    names, (notice,) = choose_predictors(open_source(many), ["y"])
    assert names == ["ward", "price"]
    assert "'code', 'serial' (identifier); 'account' (codes); 'seen' (dates)" in notice


def test_times_are_named_as_python_writes_them_and_midnight_by_its_day():
    times = pd.to_datetime(["2024-01-02 00:00:00.0", "2024-01-02 03:04:05.5"])
    read = open_source({"t": pd.Series(times)}).read(["t"], ["t"])["t"]
    assert read.levels == ("2024-01-02", str(times[1].to_pydatetime()))


def test_named_columns_override_the_choice(export):
    source = open_source(export, ReadOptions(categorical=("ward", "born")))
    formula, _ = target_formula(source, "Y", None, ["income", "PatientRevenue", "lipid", "year"])
    assert formula == "y ~ C(born) + C(ward) + `home town`"
    assert target_formula(source, "y", ["n", "visit"], []) == ("y ~ n + C(visit)", [])


def test_dates_are_refused_unless_declared_categorical(export):
    with pytest.raises(InputError, match="'visit' holds dates"):
        open_source(export).read(["visit"])
    assert isinstance(open_source(export).read(["visit"], ["visit"])["visit"], Factor)
