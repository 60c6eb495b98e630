"""Table 1, and the files that tables are saved in."""

import csv
import html
import re
import sys

import docx
import numpy as np
import pandas as pd
import pytest
from r_cases import read_data

import berkson
from berkson import InputError

AWKWARD = r"=a<b> 5% & c_d | *e* \f"


def cells(sheet, first):
    return next(row[1:] for row in sheet.rows if row[0].strip() == first)


def test_groups_are_summarised_with_their_gaps_and_differences():
    data = read_data("birthwt")[["lwt", "race", "smoke", "low"]]
    data.loc[:4, "lwt"] = np.nan
    sheet, groups = berkson.describe(data, "low"), data.groupby("low")
    means, sds = groups.lwt.mean(), groups.lwt.std()
    expected = [f"{mean:.1f} ({sd:.1f})" for mean, sd in zip(means, sds, strict=True)]
    assert cells(sheet, "Mean (SD)")[1:3] == expected
    assert cells(sheet, "Missing")[:3] == ["5", "5", "0"]
    assert cells(sheet, "white")[:3] == ["96 (50.8)", "73 (56.2)", "23 (39.0)"]
    assert cells(sheet, "lwt")[3] == f"{abs(means[0] - means[1]) / np.sqrt((sds**2).mean()):.3f}"
    p = groups.smoke.mean()
    assert cells(sheet, "smoke, n (%)")[3] == f"{(p[1] - p[0]) / np.sqrt((p - p**2).mean()):.3f}"
    shares = pd.crosstab(data.low, data.race, normalize="index").to_numpy()[:, 1:]
    pooled, gap = sum(np.diag(s) - np.outer(s, s) for s in shares) / 2, shares[0] - shares[1]
    assert cells(sheet, "race, n (%)")[3] == f"{np.sqrt(gap @ np.linalg.solve(pooled, gap)):.3f}"


def test_propensity_weights_balance_what_they_were_made_from():
    data = read_data("birthwt")[["race", "smoke", "age"]]
    data["w"] = 1 / data.groupby(["race", "smoke"]).age.transform("size")
    sheet = berkson.describe(data, "smoke", "w")
    assert cells(sheet, "race, n (%)")[3] == "0.000" and cells(sheet, "white")[0] == "96 (33.3)"
    assert cells(sheet, "Mean (SD)")[0].startswith(f"{np.average(data.age, weights=data.w):.1f} ")


def test_odd_columns_and_rows_without_a_group_are_accounted_for():
    data = pd.DataFrame({"id": [f"p{k}" for k in range(40)], "arm": ["a", "b", "b", None] * 10})
    sheet = berkson.describe(data.assign(same=3.0, none=np.nan, twin=data.arm == "a"), "arm")
    assert cells(sheet, "Rows") == ["40", "10", "20", "10", ""] and "'id'" in sheet.notes[-1]
    assert cells(sheet, "same")[-1] == "0.000" and cells(sheet, "Missing")[0] == "40"
    assert cells(sheet, "twin, n (%)")[-1] == "\N{INFINITY}"
    with pytest.raises(InputError, match="40 values"):
        berkson.describe(data, "id")
    with pytest.raises(InputError, match=r"'w', row .*weights"):
        berkson.describe(data.assign(w=np.arange(40.0) - 1), weights="w")


@pytest.fixture
def sheet():
    return berkson.table(
        berkson.fit("low ~ smoke", read_data("birthwt")), labels={"smoke": AWKWARD}
    )


def test_text_stays_text_in_every_format(sheet, tmp_path):
    def saved(extension):
        sheet.save(path := tmp_path / f"table.{extension}")
        return path if extension == "docx" else path.read_text("utf-8-sig")

    (table,) = docx.Document(saved("docx")).tables
    assert [[c.text for c in row.cells] for row in table.rows] == [
        [text.strip() for text in row] for row in sheet.grid
    ]
    assert list(csv.reader(saved("csv").splitlines()))[1] == ["'" + AWKWARD, "", ""]
    assert f">{html.escape(AWKWARD)}<" in saved("html")
    assert r"| =a\<b> 5% \& c\_d \| \*e\* \\f |" in saved("md")
    latex = saved("tex")
    assert r"=a\textless{}b\textgreater{} 5\% \& c\_d \textbar{} {*}e{*} \textbackslash{}f" in latex
    assert not re.search(r"[^\\\n]%.", latex)


def test_a_file_that_cannot_be_written_leaves_the_old_one(sheet, tmp_path, monkeypatch):
    (path := tmp_path / "table.docx").write_text("old")
    monkeypatch.setitem(sys.modules, "docx", None)
    with pytest.raises(InputError, match=r'pip install "\.\[word\]"'):
        sheet.save(path)
    assert path.read_text() == "old"
    with pytest.raises(InputError, match=r"\.docx, \.tex"):
        sheet.save(tmp_path / "table.pdf")
    read_data("birthwt").to_csv(source := tmp_path / "births.csv", index=False)
    with pytest.raises(InputError, match="is an input"):
        berkson.describe(source).save(source)
