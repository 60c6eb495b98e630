"""Table 1 of a survey's domain, and what a reader needs beside a table of effects."""

import docx
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import berkson
from berkson.cli.app import app


@pytest.fixture
def people():
    random = np.random.default_rng(0)
    age = random.integers(5, 80, 600)
    return pd.DataFrame(
        {
            "ill": random.integers(0, 2, 600),
            "age": age,
            "stage": np.where(age < 20, "child", np.where(age < 50, "adult", "senior")),
            "sex": random.integers(1, 3, 600),
            "pulse": np.where(age < 10, np.nan, random.normal(70, 9, 600)),
            "clinic": np.arange(600) % 30,
            "w": np.where(age < 20, np.nan, random.uniform(1, 9, 600)),
        }
    )


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_domain_gives_the_table_of_its_rows(people, weights):
    options = {"by": "ill", "weights": weights, "columns": ["age", "stage", "sex", "pulse"]}
    found = berkson.describe(people, domain="age >= 20", **options)
    assert found.grid == berkson.describe(people[people.age >= 20], **options).grid
    assert "The table describes the domain age >= 20." in found.notes


def test_the_command_takes_a_domain(people, tmp_path):
    people.to_csv(path := tmp_path / "people.csv", index=False)
    result = CliRunner().invoke(app, ["table", "--data", str(path), "--domain", "age >= 20"])
    assert ["Rows", str((people.age >= 20).sum())] in map(str.split, result.stdout.splitlines())


def test_codes_of_1_and_2_are_counted(people):
    sheet = berkson.describe(people, columns=["sex"], labels={"sex=2": "Female"})
    women = (people.sex == 2).sum()
    assert [cell.strip() for cell in sheet.grid[-1]] == ["Female", f"{women} ({women / 6:.1f})"]


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ("+ (1 | clinic)", "random effects for Clinic"),
        ("| clinic", "fixed effects for Clinic"),
        ("+ strata(clinic)", "conditional on Clinic"),
    ],
)
def test_a_footnote_names_the_groups(people, groups, words):
    sheet = berkson.table(berkson.fit(f"ill ~ age {groups}", people), labels={"clinic": "Clinic"})
    assert words in " ".join(sheet.notes)


@pytest.mark.parametrize("term", ["rcs(age, 3)", "age", "cut(age, 3)"])
def test_a_footnote_tells_points_on_a_curve_from_bands(people, term):
    notes = " ".join(berkson.table(berkson.fit(f"ill ~ {term}", people)).notes)
    assert ("point on the curve" in notes) == term.startswith("rcs")


def test_word_keeps_each_variable_on_one_page(people, tmp_path):
    berkson.describe(people, columns=["age", "sex"]).save(path := tmp_path / "table.docx")
    lines = [row.cells[0].paragraphs[0] for row in docx.Document(path).tables[0].rows]
    kept = [line.text for line in lines if line.paragraph_format.keep_with_next]
    assert kept == ["age", "Mean (SD)", "sex, n (%)", "1"]
