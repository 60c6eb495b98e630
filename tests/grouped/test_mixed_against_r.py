"""Mixed models against glmmTMB, glmer and clmm; mixed_from_r/make.R has the calls."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from berkson.engine.dataset import make_dataset
from berkson.engine.families.binary import binary_family
from berkson.engine.families.cumulative import Cumulative
from berkson.engine.families.links import LINKS
from berkson.inference.grouped.mixed import fit_mixed
from berkson.inference.grouped.mixed_records import RandomTerm

FOLDER = Path(__file__).parent / "mixed_from_r"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
HERDS = {"table": "cbpp", "columns": "p2 p3 p4"}
CASES = {
    "intercept": {"terms": ["1|class"], "points": 1},
    "slopes": {"terms": ["1 x|class"]},
    "uncorrelated": {"terms": ["1 x||class"]},
    "two_terms": {"terms": ["1|class", "x|class"]},
    "nested": {"terms": ["1|class", "1|school"]},
    "crossed": {"terms": ["1|class", "1|rater", "1|form"]},
    "everything": {"terms": ["1 x|class", "1|school", "1 z|rater", "1|form"], "offset": True},
    "probit": {"terms": ["1 x|class", "1|rater"], "link": "probit"},
    "cloglog": {"terms": ["1|class", "1|rater"], "link": "cloglog", "offset": True},
    "overdispersed": {"terms": ["1|herd", "1|row"], **HERDS},
    "trials": {"terms": ["1|herd"], **HERDS},
    "pairs": {"terms": ["1|pair"]},
    "three_points": {"terms": ["1|pair"], "points": 3},
}


def term_of(frame, text):
    columns, *_, group = text.split("|")
    values = frame.assign(**{"1": 1.0})[columns.split()].to_numpy(float)
    codes = frame[group].to_numpy() - 1
    return RandomTerm(codes, codes.max() + 1, values, correlated="||" not in text)


def fitted(terms, table="pupils", columns="x z", link="logit", offset=False, points="auto"):
    frame = pd.read_csv(FOLDER / f"{table}.csv")
    data = make_dataset(
        frame[columns.split()].to_numpy(float),
        frame["y"].to_numpy(),
        binary_family(LINKS[link]),
        frame["size"].to_numpy(float) if "size" in frame else None,
        frame["exposure"].to_numpy() if offset else None,
    )
    return fit_mixed(data, [term_of(frame, text) for text in terms], points)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_r_and_is_never_lower(name):
    fit, expected = fitted(**CASES[name]), EXPECTED[name]
    first = fit.terms[0]
    assert -1e-6 < fit.loglik - expected["loglik"] < 1e-5
    assert_allclose(fit.coef, expected["coef"], atol=1e-4)
    assert_allclose(np.linalg.norm(fit.covariance_root, axis=1), expected["se"], rtol=5e-4)
    assert_allclose(np.concatenate([t.sd for t in fit.terms]), expected["sd"], atol=1e-4)
    assert_allclose(first.correlation[0], expected.get("correlation", 1), atol=1e-4)
    assert_allclose(first.modes[:5, 0], expected["modes"], atol=1e-4)
    if "mode_errors" in expected:
        assert_allclose(first.mode_errors[:5, 0], expected["mode_errors"], atol=1e-4)
    assert fit.iterations < 25


def test_nesting_is_found_from_the_codes():
    fit = fitted(**CASES["everything"])
    assert [term.nested_in for term in fit.terms] == [(1,), (), (), ()]
    assert [term.n_groups for term in fit.terms] == [60, 15, 14, 8]
    assert (fit.points, fit.n_parameters) == (1, 11)


@pytest.mark.parametrize(
    ("name", "table", "columns", "groups", "link"),
    [
        ("ordinal", "wine", "y warm contact", "judge", "logit"),
        ("ordinal_crossed", "pupils", "grade x z", "class rater", "probit"),
    ],
)
def test_ordinal_outcomes_agree_with_clmm(name, table, columns, groups, link):
    frame, expected = pd.read_csv(FOLDER / f"{table}.csv"), EXPECTED[name]
    y, *X = frame[columns.split()].to_numpy(float).T
    data = make_dataset(np.column_stack(X), y, Cumulative(int(y.max()) + 1, LINKS[link]))
    effects = [term_of(frame, f"1|{group}") for group in groups.split()]
    fit = fit_mixed(data, effects)
    assert -1e-6 < fit.loglik - expected["loglik"] < 1e-4
    assert_allclose(fit.coef[1:], expected["coef"], atol=1e-4)
    # clmm differences its log-likelihood, for two good digits; the profile's curvature has more.
    errors = np.linalg.norm(fit.covariance_root, axis=1)
    assert_allclose(errors[1:], expected["se"], rtol=1e-2)
    sides = [fit_mixed(data, effects, held={2: fit.coef[2] + s * errors[2]}) for s in (0.1, -0.1)]
    assert sum(fit.loglik - side.loglik for side in sides) == pytest.approx(0.01, rel=5e-4)
    assert_allclose([term.sd[0] for term in fit.terms], expected["sd"], atol=1e-4)
    held = fit_mixed(data, effects, start=fit, held={1: fit.coef[1], 2: fit.coef[2]})
    assert_allclose(held.coef, fit.coef, atol=1e-5)
    assert_allclose(fit_mixed(data, effects, start=fit).coef, fit.coef, atol=1e-5)
