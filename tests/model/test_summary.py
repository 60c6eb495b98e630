"""What a summary tells its reader."""

import pytest
from r_cases import read_data

import berkson


@pytest.mark.parametrize(
    ("terms", "notes"),
    [
        ("age + C(smoke) + C(ht, ref=1)", ["Reference levels: C(smoke) = 0; C(ht, ref=1) = 1."]),
        ("C(smoke) - 1", []),  # every level has a coefficient
        ("age", []),
    ],
)
def test_reference_levels_are_named(terms, notes):
    model = berkson.fit(f"low ~ {terms}", read_data("birthwt"))
    assert model.summary().tables["coefficients"].notes == notes
