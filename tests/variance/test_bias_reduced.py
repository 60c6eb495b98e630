"""CR2 against its definition in rows-by-rows matrices, and against clubSandwich (make_cr2.R)."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import berkson
from berkson.inference.variance import bias_reduced
from berkson.model.comparisons import wald_test

HERE = Path(__file__).parent
TABLE = pd.read_csv(HERE / "survey.csv").assign(unit=lambda t: 10 * t.stratum + t.psu)
FORMULA = "y ~ x + between + kind"


def simulated(n_rows, n_columns, n_clusters):
    random = np.random.default_rng(0)
    X, g = random.normal(size=(n_rows, n_columns)), (n_clusters * random.random(n_rows) ** 2) // 1
    X[:, 0] = np.sin(g)
    return pd.DataFrame(X).add_prefix("x").assign(y=random.logistic(size=n_rows) < X[:, 1], g=g)


class Definition:
    """Bell and McCaffrey's, for the linear model of the Pearson residuals."""

    def __init__(self, model, table):
        X = np.c_[np.ones(len(table)), table.filter(like="x")]
        risks, self.members = special.expit(X @ model.coef), pd.get_dummies(table.g).to_numpy()
        spread = np.sqrt(risks * (1 - risks))
        self.X, solver = X, np.linalg.pinv(X * spread[:, None])
        self.rest, self.loadings = np.eye(len(X)) - X * spread[:, None] @ solver, solver.T.copy()
        for rows in self.members.T:
            sizes, axes = np.linalg.eigh(self.rest[rows][:, rows])
            self.loadings[rows] = axes / np.sqrt(sizes) @ axes.T @ self.loadings[rows]
        totals = self.members.T * ((table.y.to_numpy() - risks) / spread) @ self.loadings
        self.se = np.linalg.norm(totals, axis=0)

    def form(self, first, second):
        left, right = (self.members.T * (self.loadings @ c) for c in (first, second))
        return left @ self.rest @ right.T

    def df(self, contrasts):
        forms = (self.form(c, c) for c in contrasts)
        return np.array([np.trace(form) ** 2 / np.sum(form**2) for form in forms])


@pytest.mark.parametrize(
    ("n_columns", "n_clusters", "rtol", "least"),
    [(3, 10, 1e-9, 1), (3, 200, 0.01, 1), (14, 25, 1e-9, 0.6), (14, 300, 0.01, 0.6)],
)
def test_errors_and_degrees_of_freedom_follow_the_definition(
    n_columns, n_clusters, rtol, least, tmp_path
):
    table = simulated(700, n_columns, n_clusters)
    berkson.fit("y ~ .", table, cluster="g").save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    truth = Definition(model, table)
    assert_allclose(model.se, truth.se, rtol=1e-9)
    assert_allclose(model.wald().df, truth.df(np.eye(1 + n_columns)), rtol=rtol)
    rows, risks = truth.X[:10], model.predict(table[:10], interval=True)
    margins = special.logit(risks["upper"]) - rows @ model.coef
    found = margins / np.linalg.norm(rows @ model.covariance_root, axis=1)
    assert (found >= stats.t.ppf(0.975, truth.df(rows) * (1 + rtol))).all()
    assert (found <= stats.t.ppf(0.975, truth.df(rows) * (least - rtol))).all()


def test_a_joint_test_has_hotellings_degrees_of_freedom():
    table = simulated(400, 3, 12)
    model = berkson.fit("y ~ .", table, cluster="g")
    truth, slopes = Definition(model, table), np.eye(4)[1:]
    mean = [[np.trace(truth.form(a, b)) for a in slopes] for b in slopes]
    axes, form = np.linalg.solve(np.linalg.cholesky(mean), slopes), truth.form
    total = sum(
        np.sum(form(a, b) * form(b, a) + form(a, a) * form(b, b)) for a in axes for b in axes
    )
    assert wald_test(model, model.is_slope).error_df == pytest.approx(12 / total - 2)


def test_it_is_near_clubsandwich():
    """That takes its symmetric root on the outcome's scale, and this on the Pearson residuals'."""
    expected = pd.read_csv(HERE / "cr2.csv")
    model = berkson.fit(FORMULA, TABLE, cluster=["stratum", "psu"])
    assert_allclose(model.se, expected.se, rtol=0.002)
    assert_allclose(model.wald().df, expected.df, rtol=0.002)
    assert model.term_tests()["p"].iloc[-1] == pytest.approx(expected.g_p[0], rel=0.01)


KINDS = {
    "logit": (FORMULA, {}),
    "cloglog": (FORMULA, {"link": "cloglog"}),
    "firth": (FORMULA, {"method": "firth"}),
    "multinomial": ("grade ~ x + between + kind", {"baseline": 0}),
    "ordinal": ("grade ~ x + between", {"ordered": True}),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "roles", [{"weights": "w"}, {"weights": "w", "cluster": ["stratum", "psu"]}]
)
def test_streaming_changes_nothing(kind, roles, tmp_path):
    formula, options = KINDS[kind]
    for k in range(3):
        TABLE[k::3].to_parquet(tmp_path / f"{k}.parquet")
    whole = berkson.fit(formula, TABLE, **roles, **options)
    streamed = berkson.fit(formula, str(tmp_path / "*.parquet"), memory="1kB", **roles, **options)
    assert_allclose(streamed.conf_int(), whole.conf_int(), rtol=1e-6)


@pytest.mark.parametrize("kind", ["logit", "cloglog", "multinomial"])
def test_single_rows_give_hc2(kind):
    formula, options = KINDS[kind]
    table = TABLE.assign(row=range(len(TABLE)))
    alone, each, hc2 = (
        berkson.fit(formula, table, weights="w", **more, **options)
        for more in ({}, {"cluster": "row"}, {"cov": "HC2"})
    )
    assert_allclose(alone.se, hc2.se, rtol=1e-8)
    assert_allclose(alone.conf_int(), each.conf_int(), rtol=1e-8)


def test_two_ordered_classes_and_counts_change_nothing():
    table = TABLE.assign(n=1 + TABLE.psu % 3)
    counted = berkson.fit(FORMULA, table, weights="w", counts="n").conf_int()
    assert_allclose(
        counted,
        berkson.fit(FORMULA, table.loc[table.index.repeat(table.n)], weights="w").conf_int(),
    )
    binary, ordinal = (
        berkson.fit(FORMULA, table, cluster="unit", ordered=o) for o in (False, True)
    )
    assert_allclose(ordinal.conf_int()[:-1], binary.conf_int()[1:], rtol=1e-6)


def test_absorbed_clusters_are_as_their_indicators():
    table = TABLE[TABLE.groupby("unit").y.transform("nunique") == 2]
    absorbed = berkson.fit("y ~ x | unit", table, cluster="unit")
    written = berkson.fit("y ~ x + C(unit)", table, cluster="unit")
    assert absorbed.se["x"] == pytest.approx(written.se["x"], rel=1e-6)
    assert absorbed.wald().df[1] == pytest.approx(written.wald().df[1], rel=0.01)
    assert written.se.drop("x").isna().all()


def test_matched_pairs_are_as_their_differences():
    random = np.random.default_rng(0)
    x, g = random.normal([0.5, 0], size=(80, 2)), random.integers(9, size=80)
    pairs = {"x": x.ravel(), "y": [1, 0] * 80, "pair": np.arange(160) // 2, "g": g.repeat(2)}
    y = np.arange(80) % 2
    differences = {"x": (x[:, 0] - x[:, 1]) * (2 * y - 1), "y": y, "g": g}
    conditional = berkson.fit("y ~ x + strata(pair)", pairs, cluster="g").conf_int()
    assert_allclose(
        conditional, berkson.fit("y ~ x - 1", differences, cluster="g").conf_int(), atol=1e-6
    )


@pytest.mark.parametrize("roles", [{"cluster": "g"}, {"weights": "w"}])
def test_slight_units_move_no_limit_and_the_file_does_not_grow(roles, monkeypatch, tmp_path):
    table = simulated(12_000, 3, 4000).assign(w=lambda t: np.exp(t.x2))
    model, small = (berkson.fit("y ~ x0 + x1", rows, **roles) for rows in (table, table[:200]))
    model.save(tmp_path / "large.json")
    small.save(tmp_path / "small.json")
    assert (tmp_path / "large.json").stat().st_size < 1.1 * (tmp_path / "small.json").stat().st_size
    monkeypatch.setattr(bias_reduced, "_SLIGHT", 0.0)
    exact = berkson.fit("y ~ x0 + x1", table, **roles)
    assert_allclose(
        np.ptp(model.wald().limits, axis=0), np.ptp(exact.wald().limits, axis=0), rtol=2e-3
    )


def test_too_few_clusters_are_said_to_be_so():
    model = berkson.fit("y ~ x + treated", TABLE.assign(treated=TABLE.unit == 41), cluster="unit")
    assert model.se.isna().tolist() == [False, False, True]
    assert "A single cluster determines much of 'treated" in model.notices[0]
    assert "3 clusters are too few" in berkson.fit("y ~ x", TABLE, cluster="kind").notices[0]


def test_overdispersion_is_measured_and_named():
    cells = TABLE.groupby("unit").agg(y=("y", "sum"), n=("y", "size"), x=("between", "first"))
    cells[["y", "n"]] *= 3
    model = berkson.fit("y ~ x", cells, trials="n", link="probit")
    risks = model.predict(cells)
    pearson = ((cells.y - cells.n * risks) ** 2 / (cells.n * risks * (1 - risks))).sum()
    assert model.dispersion == pytest.approx(pearson / 28)
    assert "overdispersed" in model.notices[0] and "cov='CR2'" in model.notices[0]
    assert not berkson.fit("y ~ x", cells, trials="n", cov="CR2").notices
    cells["y"] = np.random.default_rng(0).binomial(cells.n, 0.4)
    assert not berkson.fit("y ~ x", cells, trials="n").notices


@pytest.mark.parametrize("first", [0, 2**60])
def test_many_whole_numbers_name_clusters_as_their_text_does(first):
    table = simulated(12_000, 2, 1).assign(g=pd.array(first + np.arange(12_000) // 2, "Int64"))
    table.loc[:2, "g"] = pd.NA
    numbers, texts = (
        berkson.fit("y ~ x1", table.astype({"g": kind}), cluster="g")
        for kind in ("Int64", "string")
    )
    assert numbers.statistics.n_clusters == 5999 and numbers.rows == texts.rows
    assert_allclose(numbers.conf_int(), texts.conf_int())
