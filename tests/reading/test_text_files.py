"""Files as people save them must give the clean file's columns."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from berkson import InputError
from berkson.tables.opening import open_source
from berkson.tables.reading import delimited
from berkson.tables.reading.columns import Kind
from berkson.tables.reading.options import ReadOptions

HEADER = ["y", "income", "rate", "town"]
ROWS = [[i % 2, 900 + 1111 * i, i / 4 - 1, ["Oslo", "Bern", "Lima"][i % 3]] for i in range(12)]


def lines(separator=",", number=str, header=HEADER):
    cells = [[c if isinstance(c, str) else number(c) for c in row] for row in ROWS]
    return [separator.join(row) for row in [header, *cells]]


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def accounting(value):
    return f"({-value})" if value < 0 else str(value)


CLEAN = "\n".join(lines()) + "\n"
SAVED = {
    "crlf": "\r\n".join(lines()),
    "cr": "\r".join(lines()),
    "doubled line ends": "\r\r\n".join(lines()),
    "byte-order mark": "\ufeff" + CLEAN,
    "tabs": "\n".join(lines("\t")),
    "pipes": "\n".join(lines("|")),
    "padded": "\n".join(lines(" , ")),
    "german": "\n".join(lines(";", german)),
    "french": "\n".join(lines(";", lambda v: german(v).replace(".", "\u202f"))),
    "quoted decimal commas": "\n".join(lines(",", lambda v: f'"{german(v)}"')),
    "thousands": "\n".join(lines(",", lambda v: f'"{v:,}"')),
    "space before quote": "\n".join(lines(", ", lambda v: f'"{v:,}"')),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "brackets": "\n".join(lines(",", accounting)),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on data": "\n".join([lines()[0], *(f"{x}," for x in lines()[1:])]),
    "trailing separator on header": CLEAN.replace("\n", ",\n", 1),
    "blank rows": "\n".join(["", *lines()[:4], "", "  ", ",,,", *lines()[4:], ",,,", ""]),
    "title": "Survey, 2024\n\n" + CLEAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN,
    "group names": "Result,Money,Money,Place\n" + CLEAN,
    "units": "\n".join([lines()[0], ",EUR,%,", *lines()[1:]]),
    "dashes for units": "\n".join([lines()[0], "-,-,-,-", *lines()[1:]]),
    "total": CLEAN + "Total,84126,4.5,\n",
    "footnote": CLEAN + "\nSource: the census,,,\n",
    "joined files": "\n".join([*lines()[:6], "\ufeff" + lines()[0], *lines()[6:]]),
    "declared separator": "sep=;\n" + "\n".join(lines(";")),
    "other names": "\n".join(lines(header=["Y", " Income ", "RATE", "Town"])),
}


def save(tmp_path, text, name="data.csv"):
    path = tmp_path / name
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def assert_is_clean(table):
    for position, name in enumerate(HEADER[:3]):
        assert table[name].values.tolist() == [row[position] for row in ROWS]
    assert [table["town"].levels[code] for code in table["town"].codes] == [r[3] for r in ROWS]


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_clean_columns_for_fitting_and_scoring(tmp_path, form):
    source = open_source(save(tmp_path, SAVED[form]))
    assert len(source.names) == 4
    table = source.read(HEADER)
    assert_is_clean(table)
    scored = source.read_as({name: table[name].kind for name in HEADER[1:]})
    assert scored["rate"].values.tolist() == table["rate"].values.tolist()
    assert scored["income"].values.tolist() == table["income"].values.tolist()


@pytest.mark.parametrize(
    "form", ["title", "group names", "units", "total", "footnote", "joined files"]
)
def test_skipped_text_is_announced(tmp_path, form):
    (notice,) = open_source(save(tmp_path, SAVED[form])).read(HEADER).notices
    assert "skipped" in notice.lower()


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data.csv", data)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zip", zipped),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed(tmp_path, suffix, compress):
    data = compress(CLEAN.encode())
    assert_is_clean(open_source(save(tmp_path, data, f"d.csv.{suffix}")).read(HEADER))
    with pytest.raises(InputError, match="Cannot read"):
        open_source(save(tmp_path, data[:-20], f"cut.csv.{suffix}")).read(HEADER)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    path = save(tmp_path, CLEAN.replace("Bern", "Zürich").encode(encoding))
    with pytest.raises(InputError, match=r"not UTF-8.*--encoding"):
        open_source(path).read(HEADER)
    table = open_source(path, ReadOptions(encoding=encoding)).read(HEADER)
    assert table["town"].levels == ("Lima", "Oslo", "Zürich")


def test_a_numeral_with_two_readings_asks(tmp_path):
    path = save(tmp_path, "y;x\n0;1.234\n1;987\n")
    with pytest.raises(InputError, match=r"row 2: '1.234' could be 1.234 or 1234.*--decimal"):
        open_source(path).read(["x"])
    for decimal, value in [(".", 1.234), (",", 1234)]:
        assert open_source(path, ReadOptions(decimal=decimal)).read(["x"])["x"].values[0] == value


def test_one_decimal_comma_does_not_shrink_the_thousands(tmp_path):
    rows = "".join(f'0.{i},"{i},500"\n' for i in range(1, 9))
    with pytest.raises(InputError, match="could be"):
        open_source(save(tmp_path, f'z,x\n{rows}0.5,"2,5"\n')).read(["x"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("y,x\n", "no rows"),
        ("0,5.5,3\n1,2.5,1\n0,3.5,8\n", "no header"),
        ("y,x,z\n0,1,2\n\n1,2\n0,1,2\n", "Row 4 .* has 2 values"),
        ("y,x,z\n0,1,2\n1,2,3,4\n0,1,2\n", "Row 3 .* has 4 values"),
        ('"y","x"\n"1",0,5\n"2",1,6\n', "Row 2 .* has 3 values"),
        ('y,x\n0,a\n1,"b\n0,c\n', "Row 3 .* quote"),
        ('y,x\n0,a\n1,"b\n0,c\n1,"d\n0,e\n', "Row 3 .* quote"),
        ('y,x\n0,"a"\n1,"b', "Row 3 .* quote"),
        ("y,x,x\n0,1,2\n", "2 columns named 'x'"),
        ("y,xx\n0,1\n", "Did you mean 'xx'"),
    ],
)
def test_bad_files_name_their_fault(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        open_source(save(tmp_path, text)).read(["y", "x"])


@pytest.mark.parametrize(
    ("text", "names", "n_rows"),
    [
        ("id,2019,2020,2021\na,5,3,8\nb,1,9,2\n", ["id", "2019", "2020", "2021"], 2),
        ("0,1,y\n0.5,2,1\n0.7,1,0\n", ["0", "1", "y"], 2),
        (",y,x\n0,a,b\n1,c,d\n", ["unnamed_1", "y", "x"], 2),
        ("y,x\nno,a\nyes,b\n", ["y", "x"], 2),
        ("Study\n\ny,x\nno,a\nyes,b\n", ["y", "x"], 2),
        ("Site,North\nRows,3\n\ny,x\nno,1\nyes,2\nno,3\n", ["y", "x"], 3),
        ("y,x\nno,NA\nyes,?\nno,1\nyes,2\n", ["y", "x"], 4),
        (",y,x\nr1,maybe,lost\nr2,no,1\nr3,yes,2\n", ["unnamed_1", "y", "x"], 3),
        ("id,u,v\na,<5,<5\nb,6,7\nc,8,9\n", ["id", "u", "v"], 3),
        ("id,u,v\na,unknown,-\nb,6,7\nc,8,9\n", ["id", "u", "v"], 3),
        ("体重,mean radius\n1,2\n", ["体重", "mean radius"], 1),
        ("home town\nNew York\nLa Paz\nOslo\n", ["home town"], 3),
        ("home town\nNew York\nLa Paz\n", ["home town"], 2),
        ("size,x\naverage,1\nbig,2\naverage,3\n", ["size", "x"], 3),
    ],
)
def test_header_is_found_and_no_row_is_lost(tmp_path, text, names, n_rows):
    source = open_source(save(tmp_path, text))
    assert source.names == names
    assert source.inspect(names).n_rows == n_rows


def test_rows_between_two_ditto_marks_are_announced(tmp_path):
    (notice,) = open_source(save(tmp_path, 'y,x\n0,a\n1,"\n0,b\n1,"\n')).read(["y"]).notices
    assert notice.startswith("Row 3 of data.csv has a quoted value of 3 lines")


def test_spaces_part_the_values_of_a_plain_text_file(tmp_path):
    assert_is_clean(open_source(save(tmp_path, "\n".join(lines("  ")), "d.txt")).read(HEADER))


def test_row_numbers_without_a_name_as_r_writes_them(tmp_path):
    header, *body = lines(" ")
    text = "\n".join([header, *(f'"{n}" {line}' for n, line in enumerate(body, start=1))])
    assert_is_clean(open_source(save(tmp_path, text, "d.txt")).read(HEADER))


def test_a_file_without_a_header(tmp_path):
    source = open_source(save(tmp_path, "\ufeff0,5.5\n1,2.5\n"), ReadOptions(header_row=0))
    assert source.read(["x1", "x2"])["x1"].values.tolist() == [0, 1]


def test_rows_are_numbered_as_a_spreadsheet_shows_them(tmp_path):
    text = SAVED["title"].replace("3122", "12 kg").replace("\n1,2011", "\n\n1,2011")
    with pytest.raises(InputError, match="Column 'income', row 7: '12 kg' is not a number"):
        open_source(save(tmp_path, text)).read(HEADER)


def test_an_empty_row_among_predictors_alone_is_a_case(tmp_path):
    source = open_source(save(tmp_path, "a,b\n1,2\n,\n\n3,4\n,\n"))
    np.testing.assert_equal(source.read_as({"a": Kind(), "b": Kind()})["a"].values, [1, np.nan, 3])


def test_several_files_are_matched_by_name(tmp_path):
    save(tmp_path, "\n".join(lines()[:7]), "a.csv")
    turned = [";".join(line.split(",")[::-1]) for line in [lines()[0], *lines()[7:]]]
    save(tmp_path, "\n".join(turned), "b.csv")
    for data in (tmp_path, tmp_path / "*.csv"):
        table = open_source(data).read(HEADER)
        assert_is_clean(table)
        assert table.place(6) == "row 2 of b.csv"


@settings(derandomize=True, max_examples=40, suppress_health_check=list(HealthCheck), deadline=None)
@given(st.lists(st.text('ab ,;"\n', max_size=8).map("x{}y".format), min_size=1, max_size=40))
def test_blocks_may_end_anywhere(tmp_path, monkeypatch, notes):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 50)
    monkeypatch.setattr(delimited, "CHARACTERS_PER_COLUMN", 1)
    text = io.StringIO()
    csv.writer(text).writerows([("n", "note"), *enumerate(notes)])
    chunks = list(open_source(save(tmp_path, text.getvalue())).chunks({"n": Kind()}, ["note"]))
    assert [note for chunk in chunks for note in chunk.kept["note"].to_pylist()] == notes
    assert chunks[-1].place(chunks[-1].n_rows - 1) == f"row {len(notes) + 1}"
