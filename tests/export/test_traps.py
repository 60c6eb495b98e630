"""What has gone wrong in other tools' exports."""

import itertools
import json
import re
import subprocess
import sys
from dataclasses import replace
from urllib.parse import unquote

import export_targets as targets
import model_files
import numpy as np
import pandas as pd
import pytest
import sqlglot
from browser import chromium, needs_chromium
from scipy.special import expit, ndtr
from typer.testing import CliRunner

import berkson
from berkson import InputError, Penalty
from berkson.cli.app import app

RIDGE = Penalty(0, 0.01)
LEVELS = ["it's", 'a "b"', "a:b", "back\\", "line\nbreak", "</script>", "{0} %s {{x}}", "白", "y2"]
NAMES = ["select", "q\"uo'te", "a\\\nb", "</script><b>", "probability", "data", "berkson_v1", "gy2"]


def with_outcome(frame, classes=(0, 1)):
    return frame.assign(y=np.random.default_rng(1).choice(classes, len(frame)))


@pytest.fixture(scope="module")
def awkward():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(300, len(NAMES))), columns=NAMES)
    frame = with_outcome(frame.assign(g=random.choice(LEVELS, 300)), ['"a"', "b'", "</script>"])
    return berkson.fit("y ~ .", frame, penalty=RIDGE), frame.drop(columns="y")[:30]


def test_integers_are_not_divided_or_multiplied_as_integers(scored):
    given = {"I(a / b)": 0.1, "I(a * a)": 1e-19}
    model = berkson.from_coefficients("y ~ I(a / b) + I(a * a) - 1", given)
    found = scored(model, pd.DataFrame({"a": [7, 2 * 10**9], "b": [2, 10**9]}))
    np.testing.assert_allclose(np.ravel(found), expit([0.35, 0.6]), rtol=1e-14)


def test_a_gap_or_new_level_never_passes_for_the_reference_even_at_a_bounded_score(scored):
    model = berkson.from_coefficients(
        "y ~ x + C(g, ref='a')", {"Intercept": 0, "x": 1, "C(g, ref='a')[T.b]": 1}
    )
    rows = pd.DataFrame(
        {"x": [0, 900, -900, 900, None, 900], "g": ["a", "c", None, None, "a", "a"]}
    )
    np.testing.assert_array_equal(np.ravel(scored(model, rows)), [0.5, *[np.nan] * 4, 1])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_the_links_hold_far_into_both_tails(link, scored):
    x = np.r_[-800, np.linspace(-37, 37, 297), 1e-300, 800]
    model = berkson.from_coefficients("y ~ x - 1", {"x": 1}, link=link)
    exact = {"logit": expit(x), "probit": ndtr(x), "cloglog": -np.expm1(-np.exp(x.clip(max=50)))}
    found = np.ravel(scored(model, pd.DataFrame({"x": x})))
    np.testing.assert_allclose(found, exact[link], rtol=1e-12, atol=0)


@pytest.mark.parametrize("target", ["sqlite", "duckdb", "portable-postgres", "onnx", "py"])
def test_two_thousand_terms(agrees):
    random, names = np.random.default_rng(0), [f"x{k}" for k in range(63)]
    terms = [*names, *map(":".join, itertools.combinations(names, 2))]
    given = dict(zip(terms, random.normal(0, 0.03, len(terms)), strict=True))
    model = berkson.from_coefficients(f"y ~ ({' + '.join(names)})**2 - 1", given)
    agrees(model, pd.DataFrame(random.normal(size=(3, 63)), columns=names))


def test_columns_near_a_billion_with_splines_and_an_offset(agrees):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(1e9 + random.normal(0, 30, (200, 3)), columns=["t", "u", "v"])
    frame = with_outcome(frame.assign(o=random.normal(size=200), g=random.choice(["a", "b"], 200)))
    agrees(berkson.fit("y ~ g * v + rcs(t, 5) + poly(u, 3)", frame, offset="o"), frame, 1e-12)


def test_names_and_levels_stay_text(awkward, agrees):
    agrees(*awkward)


def test_each_output_is_named_for_its_class(tmp_path):
    classes = ["m", "M", "x" * 70 + "1", "x" * 70 + "2", 'z"']
    frame = with_outcome(pd.DataFrame({"x": np.arange(90.0)}), classes)
    model = berkson.fit("y ~ x", frame)
    model.export(path := tmp_path / "model.sql")
    found = targets.by_sql(path, frame, "sqlite")
    assert list(found)[:2] == ["probability_M", "probability_m_2"]
    assert len({name.lower()[:63] for name in found}) == 5 and 'probability_z"' in found
    np.testing.assert_allclose(found, model.predict(frame), rtol=1e-12)


def test_a_predictor_called_probability_keeps_its_name(tmp_path):
    model = berkson.from_coefficients("y ~ Probability - 1", {"Probability": 1})
    model.export(path := tmp_path / "model.sql")
    found = targets.by_sql(path, pd.DataFrame({"Probability": [0.0]}), "sqlite")
    assert found.to_dict("list") == {"predicted_probability": [0.5]}


def test_names_that_differ_only_in_case(target, agrees):
    model = berkson.from_coefficients("y ~ x + X - 1", {"x": 1, "X": 2})
    rows = pd.DataFrame({"x": [1.0], "X": [-1.0]})
    if target in ("postgres", "onnx", "py"):
        agrees(model, rows)
    else:
        with pytest.raises(InputError, match="'x' and 'X' differ only in case"):
            agrees(model, rows)


@pytest.mark.filterwarnings("ignore:.*variant spelling")
def test_spellings_and_markers_are_read_as_in_the_fit(tmp_path, target, agrees):
    lines = ["yes,1,m,3", "no,2,M,5", "Yes,1,m,-99", "no,3,M,1", "yes,2,M,4", "NA,3,m,2"] * 9
    rows = (f"{line},{k * k % 7 % 2}" for k, line in enumerate(lines))
    (tmp_path / "rows.csv").write_text("\n".join(["answer,n,code,x,y", *rows]))
    source = berkson.open_source(tmp_path / "rows.csv", berkson.ReadOptions(na=("NA", "-99")))
    model = berkson.fit("y ~ answer + C(n) + code + x", source, missing="impute", penalty=RIDGE)
    answers = ["Yes", "YES", "No", "NA", "maybe", "no" if target == "onnx" else " no "]
    new = {"answer": answers, "n": [1.0, 2, 3, 10, None, 2.5], "code": list("mMmMmx")}
    assert np.isfinite(agrees(model, pd.DataFrame(new | {"x": [-99, 1, 2, 3, 4, 5]}))).all()


def test_sqlite_takes_no_text_for_a_zero(tmp_path):
    model = model_files.fitted("imputed")
    model.export(path := tmp_path / "model.sql")
    rows = pd.DataFrame({"insulin": ["120", "", "NA", "high"], "mass": 30.0})
    found = targets.by_sql(path, rows, "sqlite")["probability"]
    np.testing.assert_allclose(found, model.predict(rows), rtol=1e-12)
    assert found.isna().tolist() == [False, False, False, True]


@pytest.mark.parametrize("n_users", [3_700, 40_000])
def test_large_factors_are_found_through_an_index(n_users, tmp_path):
    rows = np.arange(2 * n_users)
    frame = with_outcome(pd.DataFrame({"user": rows % n_users, "a": rows % 331, "g": rows % 3}))
    model = berkson.fit("y ~ C(user) + C(a) * C(g)", frame, penalty=RIDGE)
    model.export(path := tmp_path / "model.sql", "sqlite")
    plan = targets.load("sqlite", frame[:9]).execute(f"EXPLAIN QUERY PLAN {path.read_text()}")
    joins = [step for *_, step in plan if re.match(r"(SCAN|SEARCH) berkson_(t\d|scored)", step)]
    assert len(joins) > 3 and all("INDEX" in step for step in joins)
    assert path.read_text().count("WHEN") < 100
    found = targets.by_sql(path, frame[-9:], "sqlite")["probability"]
    np.testing.assert_allclose(found, model.predict(frame[-9:]), rtol=1e-12)


def test_deep_expressions_do_not_blow_up(tmp_path):
    term = "tanh(" * 30 + "x" + ")" * 30
    model = berkson.from_coefficients(f"y ~ {term} - 1", {term: 1})
    model.export(path := tmp_path / "model.sql", "sqlite")
    rows = pd.DataFrame({"x": [0.3, -2.0]})
    assert path.stat().st_size < 200_000
    np.testing.assert_allclose(targets.by_sql(path, rows, "sqlite").T, [model.predict(rows)], 1e-12)


def test_a_model_with_no_predictor(target, agrees):
    rows = with_outcome(pd.DataFrame({"x": np.arange(9.0)}))
    if target == "onnx":
        with pytest.raises(InputError, match="needs an input"):
            agrees(berkson.fit("y ~ 1", rows), rows)
    else:
        agrees(berkson.fit("y ~ 1", rows), rows)


@pytest.mark.parametrize("dialect", ["snowflake", "bigquery", "spark", "mysql"])
def test_another_dialect_translates_back_to_the_same_scores(dialect, tmp_path):
    model, rows = model_files.fitted("features"), model_files.data_of("features")[:20]
    model.export(path := tmp_path / "model.sql", dialect)
    (query,) = sqlglot.transpile(path.read_text(), dialect, "duckdb")
    path.write_text(query)
    found = targets.by_sql(path, rows, "duckdb")["probability"]
    np.testing.assert_allclose(found, model.predict(rows), rtol=1e-12)


def test_the_module_needs_only_the_standard_library(awkward, tmp_path):
    model, rows = awkward
    model.export(tmp_path / "score.py")
    program = (
        "import json, runpy, sys; module = runpy.run_path('score.py'); row = json.load(sys.stdin);"
        "print(json.dumps([module['predict'](row), module['reason'](row | {'gy2': None})]))"
    )
    row = json.dumps(rows.iloc[0].to_dict()).encode()
    command = [sys.executable, "-I", "-S", "-c", program]
    risks, reason = json.loads(subprocess.check_output(command, input=row, cwd=tmp_path))
    assert risks == pytest.approx(model.predict(rows).iloc[0].to_dict(), rel=1e-12)
    assert reason.startswith("gy2: missing")


LOOK = """<script>
const seen = {labels: [...document.querySelectorAll("label")].map(each => each.control.name)};
const [field, result] = ["input", "section"].map(name => document.querySelector(name));
seen.start = JSON.parse(document.querySelector("output").dataset.value);
seen.levels = [...document.querySelectorAll("option")].map(option => option.value);
for (const value of ["99", ""]) {
  field.value = value;
  field.dispatchEvent(new Event("input", {bubbles: true}));
  seen[value] = field.nextElementSibling.textContent + result.textContent;
}
document.documentElement.style.width = "375px";
seen.width = document.body.scrollWidth;
document.body.innerHTML = `<pre>${encodeURIComponent(JSON.stringify(seen))}</pre>`;
</script>"""


@needs_chromium
def test_the_calculator_keeps_text_as_text_and_explains_itself(awkward, tmp_path):
    model = awkward[0]
    model.export(tmp_path / "calculator.html")
    page = (tmp_path / "calculator.html").read_text(encoding="utf-8")
    assert page.count("</script>") == 1 and not re.search("https?:|src=|href=|<b>", page)
    seen = json.loads(
        unquote(re.search("<pre>(%7B.*)</pre>", chromium(tmp_path, page + LOOK, "--dump-dom"))[1])
    )
    typical = {name: variable.typical for name, variable in model.design.variables.items()}
    assert seen["labels"] == [*NAMES, "g"] and set(LEVELS) < set(seen["levels"])
    np.testing.assert_allclose([seen["start"]], model.predict(typical), rtol=1e-9)
    assert "Outside the usual range" in seen["99"] and "No scoreselect: missing" in seen[""]
    assert seen["width"] <= 375


def test_the_command(tmp_path):
    saved, output = model_files.SAMPLES / "plain.json", tmp_path / "score.sql"
    result = CliRunner().invoke(
        app, ["export", str(saved), "-o", str(output), "--dialect", "sqlite"]
    )
    rows = model_files.data_of("plain")
    assert result.exit_code == 0
    found = targets.by_sql(output, rows, "sqlite")["probability"]
    np.testing.assert_allclose(found, berkson.load(saved).predict(rows), rtol=1e-12)


@pytest.mark.parametrize(
    ("kind", "name", "dialect", "message"),
    [
        ("plain", "model.pmml", None, r"\.sql, \.onnx, \.py or \.html"),
        ("plain", "model.py", "sqlite", "dialect is for .sql"),
        ("plain", "model.sql", "sequel", "'sequel' is unknown.*snowflake"),
        ("sparse", "model.onnx", None, "LIBSVM"),
        ("conditional", "model.html", None, "strata"),
    ],
)
def test_refusals_leave_no_file(kind, name, dialect, message, tmp_path):
    with pytest.raises(InputError, match=message):
        berkson.load(model_files.SAMPLES / f"{kind}.json").export(tmp_path / name, dialect)
    assert not list(tmp_path.iterdir())


def test_a_model_too_large_is_refused_before_any_work(tmp_path):
    vast = replace(model_files.fitted("plain"), scoring_coef=np.zeros((1, 1_000_001)))
    with pytest.raises(InputError, match=r"1,000,001 coefficients.*min_count"):
        vast.export(tmp_path / "model.sql")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match=r'pip install "\.\[onnx\]"'):
        model_files.fitted("plain").export(tmp_path / "model.onnx")


def test_groups_that_were_not_saved(agrees):
    mixed, absorbed = (
        berkson.load(model_files.SAMPLES / f"{k}.json") for k in ("mixed", "absorbed")
    )
    rows = model_files.data_of("mixed")[:9]
    agrees(replace(mixed, groups=mixed.groups.anonymous()), rows.drop(columns="ID"))
    with pytest.raises(InputError, match="saved without its groups' effects"):
        agrees(replace(absorbed, groups=absorbed.groups.anonymous()), rows)
