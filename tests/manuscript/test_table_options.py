"""Labels, options and derived models in the tables, and Table 1 from the command line."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import berkson
from berkson.errors import InputError


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=300), "b": rng.normal(size=300)})
    data["y"] = (rng.logistic(data.a - data.b) > 0) * 1
    return data


@pytest.fixture(scope="module")
def model(cohort):
    return berkson.fit("y ~ a + b", cohort)


def test_columns_that_share_a_label_keep_their_own_effects(model, cohort):
    labels = {"a": "Pain", "b": "Pain"}
    plain, shared = berkson.table(model), berkson.table(model, labels=labels)
    assert [row[1:] for row in shared.rows] == [row[1:] for row in plain.rows]
    assert [row[0] for row in shared.rows[:2]] == ["Pain (a), per 1", "Pain (b), per 1"]
    assert "Pain (b)" in str(berkson.describe(cohort, labels=labels))


def test_a_misspelt_name_in_only_is_refused(model):
    with pytest.raises(InputError, match="only names 'bb'"):
        berkson.table(model, only=["a", "bb"])


def test_a_published_model_has_no_rows_and_no_crude_effects(model, cohort):
    published = berkson.from_coefficients("y ~ a", {"Intercept": 0.0, "a": 1.0})
    assert [list(row) for row in berkson.table(published).rows] == [["a, per 1", "2.72"]]
    assert not any("differ" in note for note in berkson.table([model, published], cohort).notes)
    for derived in (published, model.shrink(0.9, cohort)):
        with pytest.raises(InputError, match="no crude effects"):
            berkson.table(derived, cohort, crude=True)


def test_the_command_reads_as_fit_does_and_makes_both_tables(cohort, tmp_path):
    def written(*arguments):
        command = [sys.executable, "-m", "berkson", "table", *arguments, "-o", "got.md"]
        subprocess.run([*command, "--data", "d.csv", "--na", "-99"], cwd=tmp_path, check=True)
        return (tmp_path / "got.md").read_bytes()

    def expected(sheet):
        sheet.save(tmp_path / "expected.md")
        return (tmp_path / "expected.md").read_bytes()

    gappy = cohort.assign(a=cohort.a.mask(cohort.index < 10))
    gappy.to_csv(tmp_path / "d.csv", index=False, na_rep="-99")
    model = berkson.fit("y ~ a + b", gappy)
    model.save(tmp_path / "m.json")
    assert written("--by", "y") == expected(berkson.describe(gappy, by="y"))
    assert written("m.json", "--crude") == expected(berkson.table(model, gappy, crude=True))


def test_an_estimate_gets_the_digits_that_tell_it_from_its_limits():
    cells = pd.DataFrame(
        {"y": [0, 1, 0, 1], "age": [30, 30, 60, 60], "n": [9e4, 1e4, 8.3e4, 1.7e4]}
    )
    model = berkson.fit("y ~ age", cells, counts="n")
    expected = "{:.4f} ({:.4f} to {:.4f})".format(*model.odds_ratios().loc["age"])
    assert berkson.table(model).rows[0][1] == expected
