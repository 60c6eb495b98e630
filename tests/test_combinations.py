"""Every family with every option and verb, as the table in docs/models.md lists them.

A tick there is a result that agrees with likelihoods.py or obeys an invariant. A "no" is a
refusal that names both halves of the pair, and then says what to do instead.
"""

import json
import re
import runpy
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from likelihoods import Likelihood, derivative
from numpy.testing import assert_allclose
from scipy.special import expit, logit, ndtri, softmax

import berkson
from berkson import InputError, Penalty, Survey
from berkson.model.imputation.multiple import completed_fits

pytestmark = pytest.mark.filterwarnings("error")

ADVICE = r"[.:] (ask|drop|export|fit|give|leave|pass|raise|see|use|write|impute) |must be"
N_ROWS, N_CLINICS, SET_SIZE = 288, 12, 4
REPLICATES = [f"half{k}" for k in range(6)]


def simulate():
    """Sets lie in clinics, and clinics in regions. A set's rows share their count and weight."""
    random, row = np.random.default_rng(21), np.arange(N_ROWS)
    sets, clinic = row // SET_SIZE, row // (N_ROWS // N_CLINICS)
    data = pd.DataFrame({"set": sets, "clinic": clinic, "region": clinic // 4, "ward": row % 3})
    data["x"], data["arm"] = random.normal(size=N_ROWS), random.choice(["a", "b"], N_ROWS)
    data["copies"] = random.integers(1, 4, sets.max() + 1)[sets]
    data["w"] = random.lognormal(3, 0.4, sets.max() + 1)[sets]
    data["known"], data["n"] = random.normal(0, 0.5, N_ROWS), random.integers(1, 5, N_ROWS)
    score = 0.8 * data.x - 0.6 * (data.arm == "b") + random.normal(0, 0.8, N_CLINICS)[clinic]
    latent = score + random.logistic(size=N_ROWS)
    data["y"], data["grade"] = (latent > 0).astype(int), np.digitize(latent, [-1, 0.7])
    data["hits"] = random.binomial(data.n, expit(score))
    for name in REPLICATES:
        data[name] = data.w * random.choice([0.5, 1.5], N_CLINICS)[clinic]
    return data


DATA = simulate()
GAPS = DATA.assign(x=DATA.x.mask(DATA.set % 6 == 1))
PUBLISHED = {"Intercept": 0.2, "x": 0.7, "C(arm, ref='a')[T.b]": -0.5}


@dataclass(frozen=True, eq=False)
class Family:
    words: str  # by which a refusal names it
    outcome: str = "y"
    groups: str = ""
    options: dict = field(default_factory=dict)

    @property
    def is_absorbed(self):
        return self.groups.startswith("|")

    def fit(self, data=DATA, **options):
        options = self.options | options
        outcome = "hits" if "trials" in options and self.outcome == "y" else self.outcome
        return berkson.fit(f"{outcome} ~ x + arm {self.groups}", data, **options)

    def truth(self, data=DATA, extra=(), **options):
        """Its first parameters are in the order of `coef`."""
        options = self.options | options
        columns = [data.x, data.arm == "b", *extra]
        if self.is_absorbed:
            columns += [data.ward == ward for ward in range(3)]
        elif "strata" not in self.groups and "ordered" not in options:
            columns.insert(0, np.ones(len(data)))
        tallies = pd.get_dummies(data[self.outcome]).to_numpy(float)
        return Likelihood(
            np.column_stack(columns).astype(float),
            np.c_[data.n - data.hits, data.hits] if "trials" in options else tallies,
            np.ones(len(data)),
            np.zeros(len(data)),
            options.get("link", "logit"),
            "ordered" in options,
            options.get("method") == "firth",
            data.set.to_numpy() if "strata" in self.groups else None,
            data.clinic.to_numpy() if "(1 |" in self.groups else None,
        )


FAMILIES = {
    "Logit": Family("logit"),
    "Probit": Family("probit", options={"link": "probit"}),
    "Cloglog": Family("cloglog", options={"link": "cloglog"}),
    "Trials": Family("trials", options={"trials": "n"}),
    "Firth": Family("firth", options={"method": "firth"}),
    "Multinomial": Family("multinomial|'grade'", "grade"),
    "Ordinal": Family("ordinal|ordered", "grade", options={"ordered": True}),
    "Conditional": Family("conditional|strata|with groups|grouped", groups="+ strata(set)"),
    "Fixed effects": Family("absorbed|with groups|grouped", groups="| ward"),
    "Mixed": Family("mixed|with groups|grouped", groups="+ (1 | clinic)"),
    "Ordinal mixed": Family(
        "ordinal|ordered|mixed|with groups|grouped", "grade", "+ (1 | clinic)", {"ordered": True}
    ),
    "Published": Family("given|published"),
}
ROWS = {}


def row(label, words, *variants):
    """Registers the check for a row of the table. `words` are how a refusal names that row."""

    def register(check):
        ROWS[label] = check, words, variants or [None]
        return check

    return register


@cache
def plain(family):
    """The model with no options, its likelihood, and the parameters that it scores by."""
    truth = family.truth()
    if family is FAMILIES["Published"]:
        model = berkson.from_coefficients("y ~ x + C(arm, ref='a')", PUBLISHED)
        return model, truth, np.array([*PUBLISHED.values()])
    theta = truth.estimates
    if truth.firth:  # FLIC
        level = replace(truth, X=truth.X[:, :1], offset=truth.X[:, 1:] @ theta[1:], firth=False)
        theta = np.r_[level.estimates, theta[1:]]
    return family.fit(), truth, theta


def agree(model, truth, covariance=None):
    n = len(model.coef)
    assert_allclose(model.coef, truth.estimates[:n], atol=2e-5)
    covariance = truth.bread if covariance is None else covariance
    assert_allclose(model.cov, covariance[:n, :n], rtol=1e-3, atol=1e-6)


def robust(family, truth, units=None, power=0.5):
    """The sandwich. Its bias reduction counts absorbed effects, in place of their leverage."""
    scale = 1.0
    if power and family.is_absorbed:
        truth, scale = truth.absorbing(3), N_ROWS / (N_ROWS - 3) if units is None else 1.0
    return scale * truth.sandwich(truth.unit_scores(units, power))


def wide(predicted):
    """Rows x classes."""
    values = np.asarray(predicted)
    return values if values.ndim == 2 else np.c_[1 - values, values]


# Options


@row("Errors and tests", "tests")
def estimates(family):
    model, truth, _ = plain(family)
    model.term_tests()  # which needs errors
    agree(model, truth)


@row("`link`", "link=", "probit", "cloglog")
def link(family, name):
    agree(family.fit(link=name), family.truth(link=name))


@row("`trials`", "trials|successes")
def trials(family):
    agree(family.fit(trials="n"), family.truth(trials="n"))


@row('`method="firth"`', "firth")
def firth(family):
    agree(family.fit(method="firth"), family.truth(method="firth"))


@row("`penalty`", "penalty")
def penalty(family):
    model = family.fit(penalty=Penalty(l1_ratio=0, strength=0.05, standardize=False))
    truth = replace(plain(family)[1], symmetric=plain(family)[1].is_multinomial)
    is_slope = np.ptp(truth.X, axis=0) > 0
    is_slope = np.tile(is_slope, 3) if truth.symmetric else np.r_[is_slope, 0, 0]
    truth = replace(truth, ridge=0.05 * is_slope[: len(truth.start)])
    assert_allclose(wide(model.predict(DATA)), truth.probabilities(truth.estimates), atol=1e-5)


@row("Bounds with no penalty", "bounds")
def bounds(family):
    model = family.fit(penalty=Penalty(strength=0, upper={"x": 0.1}))
    truth = replace(plain(family)[1], upper=np.where(model.coef.index == "x", 0.1, np.inf))
    assert model.coef["x"] == pytest.approx(0.1)
    assert_allclose(model.coef, truth.estimates, atol=1e-5)


@row("`counts`", "counts")
def counts(family):
    model = family.fit(counts="copies")
    agree(model, plain(family)[1].reweighted(DATA.copies.to_numpy()))
    copies = [DATA[DATA.copies > k].assign(set=DATA.set + 1000 * k) for k in range(3)]
    repeated = family.fit(pd.concat(copies, ignore_index=True))
    assert (model.nobs, model.bic) == pytest.approx((repeated.nobs, repeated.bic))


def weighted(family):
    return plain(family)[1].reweighted((DATA.w / DATA.w.mean()).to_numpy())


@row("`weights`", "weights")
def weights(family):
    model, truth = family.fit(weights="w"), weighted(family)
    agree(model, truth, robust(family, truth))


@row("`offset`", "offset")
def offset(family):
    agree(family.fit(offset="known"), replace(plain(family)[1], offset=DATA.known.to_numpy()))


@row("`cluster`", "cluster", None, "cluster")
def cluster(family, cov=None):
    model, truth = family.fit(cluster="clinic", cov=cov), plain(family)[1]
    covariance = robust(family, truth, DATA.clinic.to_numpy(), 0 if cov else 0.5)
    agree(model, truth, covariance * (N_CLINICS / (N_CLINICS - 1) if cov else 1))


@row('`cov="HC0"`, `"HC1"`, `"CR2"`', "HC0|HC1|CR2", "HC0", "HC1", "CR2")
@row('`cov="HC2"`, `"HC3"`', "HC2|HC3", "HC2", "HC3")
def sandwich(family, cov):
    model, truth = family.fit(cov=cov), plain(family)[1]
    covariance = robust(family, truth, power={"HC2": 0.5, "CR2": 0.5, "HC3": 1}.get(cov, 0))
    n = np.count_nonzero(truth.terms(truth.estimates))
    agree(model, truth, covariance * (n / (n - len(truth.start)) if cov == "HC1" else 1))


@row("`survey`", "survey", "units", "replicates")
def survey(family, kind):
    if kind == "units":
        model, truth = family.fit(survey=Survey("w", "region", "clinic")), weighted(family)
        scores = truth.unit_scores(DATA.clinic.to_numpy()).reshape(3, 4, -1)
        centred = (scores - scores.mean(axis=1, keepdims=True)).reshape(N_CLINICS, -1)
        agree(model, truth, truth.sandwich(centred) * 4 / 3)
    else:
        model = family.fit(survey=Survey("w", replicates=REPLICATES, scale=0.6))
        truth = weighted(family)
        again = [truth.reweighted((DATA[name] / DATA.w).to_numpy()) for name in REPLICATES]
        agree(model, truth, 0.6 * 5 * np.cov([each.estimates for each in again], rowvar=False))


@row("`missing`: drop, impute, indicator, error", "missing", "drop", "impute", "indicator", "error")
def missing(family, how):
    individuals = GAPS.x.repeat(GAPS.n if "trials" in family.options else 1)
    filled = GAPS.fillna({"x": individuals.median()})
    if how == "error":
        with pytest.raises(InputError, match="'x'"):
            family.fit(GAPS, missing=how)
    elif how == "drop":
        agree(family.fit(GAPS), family.truth(GAPS.dropna()))
    elif how == "impute":
        agree(family.fit(GAPS, missing=how), family.truth(filled))
    else:
        # Whole sets lack x, so within them its indicator is a constant.
        truth = family.truth(filled, [] if "strata" in family.groups else [GAPS.x.isna()])
        slopes = family.fit(GAPS, missing=how).coef.dropna()
        assert_allclose(np.sort(slopes), np.sort(truth.estimates[: len(slopes)]), atol=2e-5)


@row("`pool`", "pool", "pool")
@row('`missing="multiple"`', "multiple", "multiple")
def multiple(family, how):
    if how == "pool":
        tables = [GAPS.fillna({"x": DATA.known * k}) for k in (1, -2)]
        model = berkson.pool([family.fit(table) for table in tables])
        truths = [family.truth(table) for table in tables]
    else:
        model = family.fit(GAPS, missing="multiple", imputations=2)
        samples = [sample for sample, _ in completed_fits(model, GAPS)]
        tables = [GAPS.iloc[s.rows].assign(x=np.asarray(s.values["x"])) for s in samples]
        assert all(table.x.eq(GAPS.x.dropna()).sum() == GAPS.x.count() for table in tables)
        truths = [family.truth(table) for table in tables]
    each, n = np.array([truth.estimates for truth in truths]), len(model.coef)
    total = np.mean([truth.bread for truth in truths], axis=0) + 1.5 * np.cov(each, rowvar=False)
    assert_allclose(model.coef, each.mean(axis=0)[:n], atol=2e-5)
    assert_allclose(model.cov, total[:n, :n], rtol=1e-3, atol=1e-6)
    if truths[0].is_mixed:
        assert model.variances.variance.item() == pytest.approx(np.mean(each[:, -1] ** 2), 1e-3)


@row("`negative_rate`", "negative_rate")
def down_sampled(family):
    truth = replace(plain(family)[1], offset=np.full(N_ROWS, -np.log(0.2)))
    agree(family.fit(negative_rate=0.2), truth)


@row("Streamed files, Dask", "stream", "files", "dask")
def streamed(family, kind):
    if kind == "dask":
        model = family.fit(dd.from_pandas(DATA, npartitions=3))
    else:
        DATA.to_parquet("rows.parquet", row_group_size=100)
        model = family.fit("rows.parquet", memory="1kB")
    agree(model, plain(family)[1])


# Verbs


def risks_of(family, data=DATA):
    """Rows x classes, as a function of the parameters. A mixed model's are averaged over groups."""
    truth = family.truth(data)
    if truth.sets is not None:
        return lambda at: wide(softmax(truth.scores(at).reshape(-1, SET_SIZE), axis=1).ravel())
    return truth.average_probabilities if truth.is_mixed else truth.probabilities


def for_new_groups(family):
    return {"groups": "average"} if plain(family)[1].is_mixed else {}


def errors_of(family, function):
    """By the delta method."""
    _, truth, theta = plain(family)
    slopes = derivative(function, theta)
    return np.sqrt(np.einsum("...a,ab,...b->...", slopes, truth.bread, slopes))


@row("`predict`", "predict")
def predict(family):
    model, truth, theta = plain(family)
    found = wide(model.predict(DATA, **for_new_groups(family)))
    assert_allclose(found, risks_of(family)(theta), atol=1e-5)
    if truth.is_mixed:
        effects = model.group_effects("clinic").effect.to_numpy()[DATA.clinic]
        assert_allclose(wide(model.predict(DATA)), truth.probabilities(theta, effects), atol=1e-5)


@row("`predict(interval=)`", "interval")
def intervals(family):
    model, truth, _ = plain(family)
    found, risks = model.predict(DATA, 0.95, **for_new_groups(family)), risks_of(family)
    scale = {"probit": ndtri, "cloglog": lambda p: np.log(-np.log1p(-p))}.get(truth.link, logit)
    limits = [found.filter(like=side).iloc[:, -1] for side in ("lower", "upper")]
    margins = (scale(limits[1]) - scale(limits[0])) / 2
    ratios = margins / errors_of(family, lambda at: scale(risks(at)[:, -1]))
    assert_allclose(ratios, ratios[0] if truth.is_mixed else 1.959964, rtol=1e-3)
    assert 1.959 < ratios[0] < 2.4  # t on the groups' degrees of freedom


@row("`save`, `load`, `summary`", "save|summary")
def save(family):
    model = plain(family)[0]
    model.save("model.json")
    loaded = berkson.load("model.json")
    assert loaded.predict(DATA).equals(model.predict(DATA))
    assert str(loaded.summary()) == str(model.summary())
    content = json.loads(json.dumps(loaded.as_dict(), allow_nan=False))
    assert content["coef"] == pytest.approx(model.coef.to_dict())


def arm_effect(family):
    """The position of the last class's coefficient of arm b."""
    return np.flatnonzero(plain(family)[0].coef.index.str.contains("T.b", regex=False))[-1]


@row("`contrast`", "contrast")
def contrast(family):
    (model, truth, theta), k = plain(family), arm_effect(family)
    found = model.contrast("arm").iloc[-1]
    assert found.estimate == pytest.approx(theta[k], abs=2e-5)
    if not model.derivation:
        assert found.se == pytest.approx(np.sqrt(truth.bread[k, k]), rel=1e-3)


@row("`adjusted_risks`", "adjusted risks")
def adjusted_risks(family):
    model, _, theta = plain(family)
    found = model.adjusted_risks(DATA, "arm").iloc[-1]
    a, b = (risks_of(family, DATA.assign(arm=arm)) for arm in "ab")
    sizes = DATA.n if "trials" in family.options else None

    def difference(at):
        return np.average((b(at) - a(at))[:, -1], weights=sizes)

    assert found.difference == pytest.approx(difference(theta), abs=1e-5)
    if not model.derivation:
        assert found.difference_se == pytest.approx(errors_of(family, difference), rel=1e-3)


def loss_of(family):
    """The mean log loss for each trial, or for each set that compares anything."""
    _, truth, theta = plain(family)
    if truth.sets is not None:
        return -truth.terms(theta).sum() / np.sum(truth.terms(theta) < -1e-9)
    return -np.sum(truth.tallies * np.log(risks_of(family)(theta))) / truth.tallies.sum()


@row("`evaluate`", "evaluate")
def evaluate(family):
    found = berkson.evaluate(plain(family)[0], DATA, **for_new_groups(family)).table
    assert found.estimate["log_loss"] == pytest.approx(loss_of(family), abs=1e-5)


@row("`validate`, `report`", "validation|report")
def report(family):
    model, options = plain(family)[0], {"resamples": 20, "folds": 3, "repeats": 1, "stability": 5}
    found = berkson.report(model, DATA, "report.html", **options).table
    assert found.apparent["log_loss"] == pytest.approx(loss_of(family), abs=1e-5)
    assert 0 < found.corrected["log_loss"] - loss_of(family) < 0.15
    page = Path("report.html").read_text(encoding="utf-8")
    assert f"{found.corrected['log_loss']:.3f}" in page
    assert not re.search(r">[^<]*\b(nan|None)\b", page)


@row("`table`", "table")
def table(family):
    (model, truth, theta), k = plain(family), arm_effect(family)
    shown = theta[k] if truth.link == "probit" else np.exp(theta[k])
    assert f"{shown:.2f}" in str(berkson.table(model, DATA)).replace("\N{MINUS SIGN}", "-")


@row("`explain`", "explanations")
def explain(family):
    model, truth, theta = plain(family)
    shares, scores = model.explain(DATA), truth.scores(theta)
    if truth.is_mixed:
        scores += model.group_effects("clinic").effect.to_numpy()[DATA.clinic]
    assert_allclose(shares.sum(axis=1), scores, atol=1e-4)
    slope = model.coef["x"]
    assert np.ptp(shares.x - slope * DATA.x) < 1e-9


@row("`scorecard`", "points")
def scorecard(family):
    model, truth, theta = plain(family)
    points = model.scorecard(600, 50, 20, data=DATA).score
    assert_allclose(50 * 2 ** ((points - 600) / 20), np.exp(-truth.scores(theta)), rtol=1e-4)


@row("`export` to SQL", "sql")
def export_sql(family):
    model = plain(family)[0]
    model.export("score.sql", "sqlite")
    with closing(sqlite3.connect(":memory:")) as database:
        DATA.to_sql("data", database, index_label="id")
        found = pd.read_sql(Path("score.sql").read_text(encoding="utf-8"), database)
    found = found.sort_values("id").filter(like="probability").squeeze()
    assert_allclose(found, model.predict(DATA), atol=1e-12)


@row("`export` to Python, ONNX, HTML", r"\.(py|onnx|html)", "py", "onnx", "html")
def export(family, target):
    """A browser runs the calculator in tests/export."""
    model, path = plain(family)[0], f"score.{target}"
    model.export(path)
    if target == "html":
        assert repr(float(model.coef.filter(regex="x$").iloc[-1])) in Path(path).read_text("utf-8")
        return
    if target == "py":
        found = pd.DataFrame(map(runpy.run_path(path)["predict"], DATA.to_dict("records")))
    else:
        session = onnxruntime.InferenceSession(path)
        types = {e.name: float if "double" in e.type else object for e in session.get_inputs()}
        inputs = {name: DATA[[name]].to_numpy(kind) for name, kind in types.items()}
        (found,) = session.run(["probability"], inputs)
    assert_allclose(np.squeeze(found), model.predict(DATA), atol=1e-12)


def documented():
    page = (Path(__file__).parents[1] / "docs" / "models.md").read_text(encoding="utf-8")
    lines = re.search(r"^\| \| Logit \|.*?\n\n", page, re.MULTILINE | re.DOTALL)[0].splitlines()
    (_, *names), _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in lines[:-1]
    )
    return {
        (label, name): cell
        for label, *cells in rows
        for name, cell in zip(names, cells, strict=True)
    }


TABLE = documented()
FIRST_VERB = list(ROWS).index("`predict`")
PAIRS = [
    pytest.param(label, name, variant, id=f"{name}-{check.__name__}-{variant}")
    for place, (label, (check, _, variants)) in enumerate(ROWS.items())
    for name in FAMILIES
    for variant in variants
    if name != "Published" or not 0 < place < FIRST_VERB  # it is not fitted, so has no options
]


def test_the_table_lists_every_pair_and_no_other():
    assert {pair for pair, cell in TABLE.items() if cell} == {each.values[:2] for each in PAIRS}


@pytest.mark.parametrize(("label", "name", "variant"), PAIRS)
def test_a_pair_is_right_or_refused(label, name, variant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (check, words, _), family = ROWS[label], FAMILIES[name]
    arguments = (family, variant) if variant else (family,)
    if TABLE[label, name] == "✓":
        check(*arguments)
        return
    assert TABLE[label, name] == "no"
    with pytest.raises(InputError) as refusal:
        check(*arguments)
    for pattern in (family.words, words, ADVICE):
        assert re.search(pattern, str(refusal.value), re.IGNORECASE)


RIDGE, SURVEY = Penalty(l1_ratio=0, strength=0.05), Survey("w", "region", "clinic")
REPLICATED = Survey("w", replicates=REPLICATES, scale=0.6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"penalty": RIDGE, "method": "ml"}, "method='ml'.*penalty"),
        ({"penalty": RIDGE, "cov": "HC1"}, "penalised.*cov"),
        ({"penalty": RIDGE, "missing": "multiple"}, "multiple.*penalty"),
        ({"survey": SURVEY, "counts": "copies"}, "survey.*counts"),
        ({"survey": SURVEY, "weights": "w"}, "survey.*weights"),
        ({"survey": SURVEY, "cluster": "set"}, "survey.*cluster"),
        ({"survey": SURVEY, "cov": "HC1"}, "survey.*cov"),
        ({"survey": SURVEY, "negative_rate": 0.5}, "negative_rate.*survey"),
        ({"survey": REPLICATED, "missing": "multiple"}, "Replicate.*imputations"),
        ({"weights": "w", "negative_rate": 0.5}, "negative_rate.*weights"),
        ({"weights": "w", "cov": "model"}, "cov='model'.*weights"),
        ({"cluster": "clinic", "cov": "HC1"}, "HC1.*clusters"),
        ({"imputations": 5}, "imputations.*multiple"),
        ({"quadrature": 5}, "quadrature.*mixed"),
        ({"ordered": True, "baseline": 1}, "baseline.*ordered"),
    ],
)
def test_options_that_clash_are_refused(options, words):
    with pytest.raises(InputError, match=words) as refusal:
        FAMILIES["Logit"].fit(GAPS, **options)
    assert re.search(ADVICE, str(refusal.value), re.IGNORECASE)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"seed": 3}, "seed"),
        ({"penalty": replace(RIDGE, rule="1se")}, "rule"),
        ({"penalty": RIDGE, "survey": REPLICATED}, "replicate"),
    ],
)
def test_an_option_that_changes_nothing_says_so(options, words):
    assert re.search(f"{words}.* no effect", FAMILIES["Logit"].fit(**options).notices[-1])


def test_the_seed_deals_a_penalty_s_folds():
    fit = FAMILIES["Logit"].fit
    seeded = fit(penalty="lasso", seed=3)
    assert seeded.penalty.describe() == fit(penalty=Penalty(seed=3)).penalty.describe()
    assert "seed 3" in seeded.penalty.describe()
    assert not any("seed" in notice for notice in seeded.notices)
