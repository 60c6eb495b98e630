"""Every kind of model on every target, with rows that are ordinary, incomplete and extreme."""

import warnings
from functools import cache

import model_files
import numpy as np
import pandas as pd
import pytest
from browser import needs_chromium
from export_targets import by_browser

import berkson
from berkson import InputError, Penalty
from berkson.tables.formula.expression import ARITHMETIC, TRANSFORMS, Call, nodes
from berkson.tables.formula.terms import parse_formula

NUMBERS = [np.nan, np.inf, -np.inf, 0, -1, 0.5, 1e3, -1e3, 1e5, -1e5, 1e160, -1e300, 1e308, 5e-324]
SAVED = {
    f"{folder.name}-{kind}": (folder / f"{kind}.json", kind)
    for folder, kinds in [
        (model_files.OLD, "aliased imputed ridge infinite"),
        (
            model_files.SAMPLES,
            "features aliased offset infinite all_infinite firth multinomial multinomial_infinite "
            "multinomial_lasso pooled probit cloglog ordinal_probit ordinal_cloglog "
            "ordinal_two_classes ordinal_empty_class ordinal_infinite ordinal_ridge conditional "
            "ordinal_aliased absorbed mixed mixed_slopes mixed_ordinal",
        ),
    ]
    for kind in kinds.split()
}
RIDGE = {"penalty": Penalty(0, 0.01)}
FITTED = {
    "bands": ("y ~ cut(x, [-1, 0.5]) * flag + cut(z, 4) + g", {"missing": "indicator"}),
    "gaps": ("y ~ gappy + cut(gappy, 3) + log(z) + some", {"missing": "indicator", **RIDGE}),
    "filled": ("y ~ gappy + some + flag", {"missing": "impute", "negative_rate": 0.1}),
    "levels": ("y ~ C(n) + C(flag) + C(z * 0 + n / 10) + I(g == h) + I(g in ['a', 'b'])", {}),
    "large": ("y ~ x + user + user:g + C(shop):z", RIDGE),
    "rare": ("y ~ x + C(user, min_count=3) + g:h", RIDGE),
    "large_multinomial": ("h ~ user + x", RIDGE),
    "empty_cell": ("y ~ I(n > 2) * C(n > 1) + g:C(n) + x", {}),
    "opposed": ("y ~ x + lucky + unlucky", {"method": "ml"}),
    "crossed_effects": ("y ~ x | g + n", {}),
    "mixed_cloglog": ("y ~ x + (1 | n)", {"link": "cloglog"}),
    "mixed_probit": ("y ~ x + (1 + flag | n)", {"link": "probit"}),
}
NAMES = [*SAVED, *FITTED, "published"]


@cache
def simulated():
    random, size = np.random.default_rng(0), 900
    frame = pd.DataFrame({"x": random.normal(size=size), "z": random.lognormal(size=size)})
    frame["g"], frame["h"] = random.choice(list("abc"), size), random.choice(list("bcd"), size)
    frame["n"], frame["flag"] = random.integers(0, 6, size), random.random(size) < 0.4
    frame.loc[(frame["n"] == 5) & (frame["g"] == "c"), "g"] = "a"
    frame["user"] = [f"u{k}" for k in random.integers(0, 420, size)]
    frame["shop"] = 10 * random.integers(0, 400, size)
    frame["gappy"] = frame["x"].where(random.random(size) < 0.8) + frame["z"]
    frame["some"] = frame["h"].where(random.random(size) < 0.8)
    frame["y"] = frame["x"] + np.sin(2 * frame["n"]) + random.logistic(size=size) > 0
    frame["lucky"] = 1.0 * (frame["y"] & (frame["z"] > 4))
    return frame.assign(unlucky=1.0 * (~frame["y"] & (frame["z"] > 4)))


@cache
def case(name):
    if name in SAVED:
        model, data = berkson.load(SAVED[name][0]), model_files.data_of(SAVED[name][1])
    elif name in FITTED:
        with warnings.catch_warnings(action="ignore"):
            model = berkson.fit(FITTED[name][0], data := simulated(), **FITTED[name][1])
    else:
        given = {"Intercept": -1, "x": 2, "C(g, ref='a')[T.b]": 1, "I(h == 'c')": 0.5, "flag": 1}
        formula = "y ~ x + C(g, ref='a') + I(h == 'c') + flag"
        model, data = berkson.from_coefficients(formula, given), simulated()
    groups = [column for term in model.group_terms for column in term.columns]
    columns = list(dict.fromkeys([*model.recipe.scoring_kinds(), *groups]))
    return model, with_odd_rows(data[columns].reset_index(drop=True))


def with_odd_rows(data):
    random = np.random.default_rng(1)
    parts = [data[:40], pd.DataFrame({c: random.choice(data[c].unique(), 40) for c in data})]
    for name in data.select_dtypes(exclude=bool):
        is_number = pd.api.types.is_numeric_dtype(data[name])
        odd = NUMBERS if is_number else [None, "never seen", ""]
        parts.append(data[: len(odd)].assign(**{name: odd}))
    blank = data[:1].assign(**dict.fromkeys(data.select_dtypes(exclude=bool), np.nan))
    whole = pd.concat([*parts, blank], ignore_index=True)
    return whole.astype(dict.fromkeys(data.select_dtypes(exclude=["number", bool]), "str"))


@pytest.mark.parametrize("name", NAMES)
def test_the_export_scores_as_the_model_does(name, target, agrees):
    model, rows = case(name)
    if model.recipe.is_conditional and target in ("onnx", "py"):
        with pytest.raises(InputError, match=r"strata.*\.sql"):
            agrees(model, rows)
    else:
        assert np.isfinite(agrees(model, rows)).any()


EXPRESSIONS = [
    *(f"{name}(x)" for name, (count, _) in ARITHMETIC.items() if count == 1 and name != "not"),
    *(f"I(x {name} w)" for name in ARITHMETIC if not name.isidentifier()),
    *("I((x > 0) & (w > 0))", "I((x > 0) | (w > 0))", "I(~(x > w))", "where(x, w, log(w))"),
    *("minimum(x / w, 3)", "maximum(log(x), w)", "clip(x * w, -2, 2)", "power(x, 3)", "I(x ** -1)"),
    *("I(1 / (1 + exp(-x)))", "floor(log10(x))", "I(x // 0.1)", "I(x % 7)", "arctan(x / w)"),
]
GRID = [0, 1, -1, 0.3, 0.5, -0.5, 1.5, 2.5, 2, -7, 1000, 1e-9, 800, -800, 1e-200, np.nan]


@cache
def function_cases():
    """A few functions to a model, with `where` to choose one for each row."""
    pairs = [(x, w) for x in GRID for w in (0, 1, -1, 0.1, 2.5, -3)]
    pairs += [(1e200, 1e200), (1e-200, 1e-200), (-1e308, -1e308), (1e308, 1e308), (5e-324, 1e300)]
    cases = []
    for start in range(0, len(EXPRESSIONS), 14):
        own, term = [e for e in EXPRESSIONS[start : start + 14] if e != "missing(x)"], "w"
        for k, expression in enumerate(own):
            term = f"where(k == {k}, {expression}, {term})"
        rows = pd.DataFrame([(k, *p) for k in range(len(own)) for p in pairs], columns=list("kxw"))
        is_vast = (rows["x"].abs() > 1e15) & rows["k"].map(lambda k, own=own: "%" in own[k])
        (written,) = parse_formula(formula := f"y ~ {term} - 1").features
        model = berkson.from_coefficients(formula, {written.label: 0.01})
        cases.append((model, rows[~is_vast].reset_index(drop=True)))
    return cases


def test_every_function_of_formulas(agrees):
    for model, rows in function_cases():
        agrees(model, rows)


def test_no_function_goes_untested():
    models = [model for model, _ in [*function_cases(), *map(case, NAMES)]]
    trees = (nodes(feature.expression) for model in models for feature in model.design.features)
    used = {node.function for tree in trees for node in tree if isinstance(node, Call)}
    assert used | {"I"} == {*ARITHMETIC, *TRANSFORMS}


@needs_chromium
def test_the_calculator_scores_as_the_model_does(tmp_path):
    cases = [each for each in map(case, NAMES) if not each[0].recipe.is_conditional]
    pages = []
    for model, rows in [*cases, *function_cases()]:
        model.export(tmp_path / "calculator.html")
        typable = rows[~rows.isin([np.inf, -np.inf]).any(axis=1)]
        pages.append((model, (tmp_path / "calculator.html").read_text(encoding="utf-8"), typable))
    results = by_browser(tmp_path, [each[1:] for each in pages])
    for (model, _, rows), found in zip(pages, results, strict=True):
        expected = model.predict(rows).to_numpy().reshape(found.shape)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12, err_msg=model.formula)
