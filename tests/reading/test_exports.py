"""Files as survey platforms, spreadsheets, statistics packages and pipes deliver them."""

import csv
import datetime
import io
import pickle
import sys
import tempfile
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from berkson import InputError, ReadOptions, open_source

ANSWERS = [[["Yes", "No"][i % 2], 20 + 3 * i, ["east", "west"][i // 3 % 2]] for i in range(12)]
QUESTIONS = ["Would you come again?", "Your age", "Which shop?" + "\nPlease tell us." * 300]
TAGS = [f'{{"ImportId":"QID{n}","timeZone":"UTC"}}' for n in (1, 2, 3)]
FRAME = pd.DataFrame({"y": [0.0, 1, 1, 0], "x": [1.5, 2, 4, 8]})


def save(path, rows):
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([cell if cell != "" else None for cell in row])
        book.save(path)
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    return path


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("top", "names"),
    [
        ([["Q1", "Q2", "Q3"], QUESTIONS, TAGS], None),
        ([["Q1", "Q2", "Q3"], TAGS], None),
        ([["again", "age", "shop"], QUESTIONS], None),
        ([["Q1", "Progress", "Q3"], ["Again", "Progress", "Shop"]], None),
        ([["Wave 2"], [], ["Q1", "Q2", "Q3"], QUESTIONS, TAGS], ["Q1", "Q2", "Q3"]),
        ([["Again?", "Age", "Shop"], ["Response", "Open-Ended Response", "Response"]], None),
        (
            [["Again?", "You", ""], ["Response", "Age", "Shop"]],
            ["Again?", "You - Age", "You - Shop"],
        ),
        ([["Q1", "Collector ID", "Q3"], ["Us", "", ""]], ["Q1 - Us", "Collector ID", "Q3"]),
    ],
)
def test_survey_exports(tmp_path, suffix, top, names):
    source = open_source(save(tmp_path / f"d.{suffix}", top + ANSWERS))
    assert source.names == (names or top[0])
    again, age, shop = source.read(source.names).columns.values()
    assert (again.levels, shop.levels) == (("No", "Yes"), ("east", "west"))
    assert age.values.tolist() == [row[1] for row in ANSWERS]
    assert f"answers start in row {len(top) + 1}" in source.notices[0]


@pytest.mark.parametrize(
    "rows",
    [
        [["result", "age"], ["Response", 61], ["Stable", 70], ["Stable", 55]],
        [["result", "arm"], ["Response", "a"], ["Stable", "b"], ["Response", "b"]],
        [["Q1", "Q2"], ["Very good", "Not at all"], ["Poor", "Often"], ["Very good", "Often"]],
        [["asked", "topic"], ["Where is it?", "maps"], ["Who is he?", "people"], ["Why?", "other"]],
        [
            ["male", "died", "age"],
            ["male", "lived", 5],
            ["female", "died", 8],
            ["male", "lived", 9],
        ],
        [["Email", "Post"], ["Email", ""], ["", "Post"], ["Email", ""]],
    ],
)
def test_a_first_answer_is_not_taken_for_a_question(tmp_path, rows):
    source = open_source(save(tmp_path / "d.csv", rows))
    assert (source.names, source.inspect(source.names).n_rows) == (rows[0], 3)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("title", [[], [["Shop survey"]], [["Shop survey", "", ""], []]])
def test_data_without_a_header(tmp_path, suffix, title):
    path = save(tmp_path / f"d.{suffix}", title + ANSWERS)
    with pytest.raises(InputError, match=r"no header.*--header-row 0"):
        open_source(path)
    table = open_source(path, ReadOptions(header_row=0)).read(["x1", "x2"])
    assert table["x2"].values.tolist() == [row[1] for row in ANSWERS]
    assert ["Shop survey" in notice for notice in table.notices] == [True] * bool(title)


def test_an_open_document_sheet_with_merged_cells_and_errors(tmp_path):
    def cell(value, more=""):
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        return (
            f"<table:table-cell office:value-type={kind} {more}>"
            f"<text:p>{value}</text:p></table:table-cell>"
        )

    rows = [
        cell("x") + cell("z") + cell("site"),
        cell(1, 'table:number-columns-repeated="2"') + cell("a", 'table:number-rows-spanned="2"'),
        cell(2) + cell(0, 'calcext:value-type="error"') + "<table:covered-table-cell/>",
        cell(3) + cell(4) + cell("b"),
    ]
    oasis = "urn:oasis:names:tc:opendocument:xmlns"
    spaces = " ".join(f'xmlns:{n}="{oasis}:{n}:1.0"' for n in ("office", "table", "text"))
    calc = "urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0"
    with zipfile.ZipFile(tmp_path / "d.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces} xmlns:calcext="{calc}"><office:body>'
            '<office:spreadsheet><table:table table:name="S">'
            + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
            + "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    table = open_source(tmp_path / "d.ods").read(["z", "site"])
    np.testing.assert_equal(table["z"].values, [1, np.nan, 4])
    assert table["site"].codes.tolist() == [0, 0, 1]


def test_spreadsheet_errors_are_counted(tmp_path):
    rows = [["x", "g"], [1, "a"], ["#DIV/0!", "b"], ["#REF!", "#N/A"], [4, "a"]]
    source = open_source(save(tmp_path / "d.xlsx", rows), ReadOptions(na=("?",)))
    table = source.read(["x", "g"])
    np.testing.assert_equal(table["x"].values, [1, np.nan, np.nan, 4])
    assert table["g"].codes.tolist() == [0, 1, -1, 0]
    assert (
        "'x' of d.xlsx has a spreadsheet error in 2 of its cells (#DIV/0!, #REF!)"
        in table.notices[0]
    )


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_a_stored_index_is_found_only_by_name(tmp_path, suffix):
    frame = FRAME.set_axis(pd.MultiIndex.from_arrays([[7, 3, 9, 1], [*"abcd"]], names=["id", None]))
    getattr(frame, f"to_{suffix}")(tmp_path / f"d.{suffix}")
    source = open_source(tmp_path / f"d.{suffix}")
    assert source.names == ["y", "x"]
    assert source.read(["id"])["id"].values.tolist() == [7, 3, 9, 1]


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=3)


@pytest.mark.parametrize(
    ("suffix", "write"), [("parquet", pq.write_table), ("arrow", write_stream)]
)
def test_unused_columns_of_any_type(tmp_path, suffix, write):
    odd = [pa.array([b"\xff"] * 4).view(pa.string()), pa.array([[{"a": 1}]] * 4), pa.nulls(4)]
    table = pa.table([*odd, odd[-1], FRAME["x"]], ["text", "nested", "twice", "twice", "x"])
    write(table, tmp_path / f"d.{suffix}")
    source = open_source(tmp_path / f"d.{suffix}")
    assert source.read(["x"])["x"].values.tolist() == FRAME["x"].tolist()
    with pytest.raises(InputError, match=r"Cannot read d\."):
        source.read(["text"])


@pytest.mark.parametrize(
    ("suffix", "write"), [("sav", pyreadstat.write_sav), ("dta", pyreadstat.write_dta)]
)
def test_blank_and_shared_labels_lose_no_answer(tmp_path, suffix, write):
    frame = pd.DataFrame({"scale": [1, 2, 3, 2], "job": [1, 2, 3, 1]})
    labels = {"scale": {1: "low", 2: " ", 3: "high"}, "job": {1: "cook", 2: "other", 3: "other"}}
    write(frame, tmp_path / f"d.{suffix}", variable_value_labels=labels)
    table = open_source(tmp_path / f"d.{suffix}").read(["scale", "job"])
    assert table["scale"].values.tolist() == [1, 2, 3, 2]
    assert table["job"].levels == ("cook", "other (2)", "other (3)")


@pytest.mark.parametrize("day", [datetime.date, datetime.datetime])
def test_a_labelled_date_is_a_date(tmp_path, day):
    frame = pd.DataFrame({"seen": [day(2020, 1, n) for n in (1, 2, 3)]})
    labels = {"seen": {day(2020, 1, 3): "refused"}}
    pyreadstat.write_sav(frame, tmp_path / "d.sav", variable_value_labels=labels)
    with pytest.raises(InputError, match="holds dates"):
        open_source(tmp_path / "d.sav").read(["seen"])


def test_a_sas_transport_file_that_was_cut_short_is_refused(tmp_path):
    pyreadstat.write_xport(FRAME, path := tmp_path / "d.xpt")
    path.write_bytes(path.read_bytes()[:-32])
    with pytest.raises(InputError, match="end is missing"):
        open_source(path)


@pytest.mark.parametrize("name", ["d.arff", "d.csv"])
def test_arff_is_refused_by_name(tmp_path, name):
    text = "% notes\n" * 400 + "\n@RELATION shops\n@attribute x numeric\n@data\n1\n"
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="ARFF"):
        open_source(tmp_path / name)


def test_an_encrypted_zip_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "d.csv.zip", "w") as archive:
        archive.writestr("d.csv", FRAME.to_csv())
        archive.getinfo("d.csv").flag_bits |= 1
    with pytest.raises(InputError, match=r"encrypted.*password"):
        open_source(tmp_path / "d.csv.zip")


@pytest.mark.parametrize(
    "suffix", ["xlsx", "xls", "ods", "parquet", "arrow", "dta", "sav", "xpt", "sas7bdat", "csv.zip"]
)
def test_a_mislabelled_file_is_refused(tmp_path, suffix):
    (tmp_path / f"d.{suffix}").write_text(FRAME.to_csv() * 50)
    with pytest.raises(InputError, match=r"Cannot read d\..*--format"):
        open_source(tmp_path / f"d.{suffix}")


def test_a_long_value_leaves_the_csv_modules_limit_alone(tmp_path):
    path = save(tmp_path / "d.csv", [["x", "shape"], [1, "1, 2\n" * 30_000], [2, "3" * 200_000]])
    assert open_source(path).read(["x"])["x"].values.tolist() == [1, 2]
    assert csv.field_size_limit() == 128 * 1024


@pytest.mark.parametrize(
    ("format", "write"),
    [
        ("csv", pd.DataFrame.to_csv),
        ("csv.zip", pd.DataFrame.to_csv),
        ("xlsx", lambda frame, path: frame.to_excel(path)),
        ("parquet", pd.DataFrame.to_parquet),
        ("feather", pd.DataFrame.to_feather),
        ("sav", pyreadstat.write_sav),
    ],
)
def test_piped_rows_are_kept_under_no_name(tmp_path, monkeypatch, format, write):
    path, scratch = tmp_path / f"d.{format}", tmp_path / "scratch"
    write(FRAME, path)
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    source = open_source("-", ReadOptions(format=format))
    assert sys.platform == "win32" or not list(scratch.iterdir())
    source.parts = pickle.loads(pickle.dumps(source.parts))  # as for a Dask worker
    for name in ("x", "y"):
        assert source.read([name])[name].values.tolist() == FRAME[name].tolist()


def test_tick_all_answers_do_not_choose_the_files_decimal_mark(tmp_path):
    ticks = ["1", "2", "3", "1,2", "1,3", "2,3"] * 3
    rows = [["reasons", "pay"], *([tick, f"{n},500"] for n, tick in enumerate(ticks, start=1))]
    assert open_source(save(tmp_path / "d.csv", rows)).read(["pay"])["pay"].values[0] == 1500
