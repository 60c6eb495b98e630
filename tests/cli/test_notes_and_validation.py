"""What predict says of its notes, and fit's validation without a report."""

import json
from pathlib import Path

import pytest
from r_cases import REFERENCE

import berkson as library

BIRTHS = REFERENCE / "data" / "birthwt.csv"


def test_an_unseen_level_is_not_called_a_filled_value(berkson):
    berkson("fit", BIRTHS, "-f", "low ~ age + C(ftv, min_count=10)", "-o", "m.json")
    Path("new.csv").write_text("age,ftv\n20,0\n30,17\n")
    said = berkson("predict", "m.json", "new.csv").stderr
    assert "There is a note for 1 of 2 rows" in said and "Filled" not in said


def test_validation_needs_no_report(berkson):
    command = "fit", BIRTHS, "-f", "low ~ age + lwt", "--validate", "--resamples", 20, "--seed", 4
    found = json.loads(berkson(*command, "--json").stdout)["validation"]
    expected = library.validate(library.fit("low ~ age + lwt", BIRTHS), BIRTHS, 20, 4)
    assert found["metrics"] == pytest.approx(expected.to_dict()["metrics"])
    assert "smoke: 1" in berkson(*command, "--by", "smoke").stdout
    assert not list(Path().iterdir())
    assert "--exposure" in berkson(*command, "--exposure", "age", status=1).stderr
