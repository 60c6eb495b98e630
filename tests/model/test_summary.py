"""What a summary tells its reader."""

import pytest
from r_cases import read_data

import berkson


@pytest.mark.parametrize(
    ("terms", "labels"),
    [
        ("C(smoke) + C(ht, ref=1)", ["Intercept", "smoke: 1 vs 0", "ht: 0 vs 1"]),
        ("C(smoke) - 1", ["smoke: 0", "smoke: 1"]),  # every level has a coefficient
        (
            "C(ui) / age",
            ["Intercept", "ui: 1 vs 0 (where age = 0)"]
            + [f"age (where ui = {level})" for level in "01"],
        ),
    ],
)
def test_rows_name_their_reference_and_stratum_and_frames_keep_the_names(terms, labels):
    model = berkson.fit(f"low ~ {terms}", read_data("birthwt"))
    table = model.summary().tables["coefficients"]
    assert [row[0].label for row in table.rows] == labels
    assert list(table.to_frame().index) == list(model.coef.index)
