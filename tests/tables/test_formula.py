"""Formulas against formulaic's own matrices, and what they refuse."""

import subprocess
import sys

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berkson import InputError
from berkson.tables.formula.terms import quote_name
from berkson.tables.sample import make_sample

RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": RANDOM.integers(2, size=60),
        "x": RANDOM.uniform(1, 5, 60),
        "z": RANDOM.normal(size=60),
        "g": RANDOM.choice(["a", "b", "c"], 60),
        "h": RANDOM.choice(["u", "v"], 60),
        "k": RANDOM.choice([1, 2, 10], 60),
        "flag": RANDOM.random(60) < 0.5,
        "body mass": RANDOM.uniform(1, 2, 60),
    }
)


def matrix(right, data=DATA):
    sample = make_sample(f"y ~ {right}", data)
    frame = pd.DataFrame(sample.X.toarray(), columns=list(sample.design.column_names))
    if sample.design.intercept:
        frame.insert(0, "Intercept", 1.0)
    return frame


def assert_as_formulaic(right, check_order=True):
    expected = formulaic.model_matrix(f"y ~ {right}", DATA).rhs.astype(float)
    found = matrix(right)
    assert sorted(found) == sorted(expected)
    assert not check_order or list(found) == list(expected)
    np.testing.assert_allclose(found[list(expected)], expected, atol=1e-12)


@pytest.mark.parametrize(
    "right",
    [
        "(x + z)/g", "x*z %in% g", "(x + z + g - z):h", "(1 + x):z", "x - -z", "(x + z + g + h)**3",
        "1", ".", ". - x - g", ". + I(x**2)", "x - 1", "0 + g", "g + h + 0", "-1 + g:h", "g:h",
        "g*h*x", "x:g", "g/x", "x %in% g", "(x + z + g)**2", "(x + z + g)^2 - x:z", "x:z + z:x + x",
        "C(k) * z", "C(flag)", "flag:g", "C(g, Treatment('b'))", 'C(g, contr.treatment(base="c"))',
        "C(k, Treatment(reference=10))", "C(g, levels=['c', 'a', 'b'])", "C(x > 3)", "k + C(k):z",
        "log(x) + np.exp(z) + np.sqrt(x) + np.log1p(x)", "I(x*z - 1/x) + {x+1}", "I(-x)",
        "I((x > 2) & (z < 0))", "I(g == 'b')", "np.where(z > 0, x, 0)", "np.maximum(z, 0)",
        "scale(x) + center(z) + standardize(k)", "scale(x, center=False)", "I(scale(log(x))**2)",
        "poly(x, 3) + poly(z, degree=1)", "poly(x, 2, raw=True)", "g:poly(x, 2)",
        "poly(x, 2):poly(z, 2)", "`body mass` + log(`body mass`)", "Q('body mass')",
        "I(k % 3) + I(x // 2) + np.abs(z) + np.cbrt(z)", "np.sin(2 * np.pi * x)",
    ],
)  # fmt: skip
def test_names_order_and_values_are_formulaics(right):
    assert_as_formulaic(right)


TERMS = st.recursive(
    st.sampled_from(["x", "z", "g", "h", "C(k)", "poly(x, 2)", "log(x)"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+*:/"), inner),
    max_leaves=5,
)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(st.lists(TERMS, min_size=1, max_size=3), st.sampled_from(["", " - 1", " - g", " - g:x"]))
def test_any_algebra_spans_formulaics_columns(terms, ending):
    assert_as_formulaic(" + ".join(terms) + " + z" + ending, check_order=False)


def test_arithmetic_is_in_float64():
    data = pd.DataFrame({"y": [0, 1], "x": np.array([60_000, 1], dtype=np.int32)})
    assert matrix("I(x**2) + I(x*x*x)", data).iloc[0].tolist() == [1, 3.6e9, 2.16e14]


def test_sparse_columns_stay_numbers():
    data = DATA.assign(k=DATA.k.astype("Sparse[int]"), x=DATA.x.astype("Sparse[float]"))
    assert matrix("k + x", data).equals(matrix("k + x"))


def test_a_frame_wider_than_it_is_long():
    floats = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 120))).add_prefix("x")
    floats.insert(3, "flag", [True, False, False] * 2)
    found = matrix(".", floats.assign(y=[0, 1] * 3))
    assert found.iloc[:, 1:].equals(floats.astype(float))


def test_codes_that_are_equal_as_numbers_are_named():
    data = pd.DataFrame({"y": [0, 1] * 4, "code": ["250.1", "250.10", "7", "7.0"] * 2})
    notices = make_sample("y ~ C(code)", data).notices
    assert notices == (
        "Column 'code' has labels that differ only in a last 0, such as '250.1' and '250.10', and "
        "they are kept apart. If they are one, write them alike.",
    )


def test_r_habits_are_understood():
    assert matrix("I(x^2)").equals(matrix("I(x**2)"))
    in_r = matrix("poly(x, 2, raw=TRUE) + rcs(z, c(-1, 0, 1))")
    assert np.array_equal(in_r, matrix("poly(x, 2, raw=True) + rcs(z, [-1, 0, 1])"))
    assert list(matrix("C(g, ref='c')"))[1:] == ["C(g, ref='c')[T.a]", "C(g, ref='c')[T.b]"]
    assert matrix("I(g in ['a', 'c'])").iloc[:, 1].tolist() == (DATA.g != "b").tolist()


@pytest.mark.parametrize(
    "name", ["Sepal.Length", "年龄", "µg", "class", "a`b", "it's (x)", "2019", "a~b+c", "log", "v0"]
)
def test_any_column_name_can_be_written(name):
    data = pd.DataFrame({"y": DATA.y, name: DATA.x})
    found = matrix(f"{quote_name(name)} + log({quote_name(name)})", data)
    assert found.columns[1] == name
    np.testing.assert_array_equal(found.iloc[:, 1:], np.c_[DATA.x, np.log(DATA.x)])


@pytest.mark.parametrize(
    "attack",
    [
        "__import__('os').mkdir({path!r})",
        "I(open({path!r}, 'w'))",
        "{{np.save({path!r}, x)}}",
        "I(x.to_csv({path!r}))",
        "C(g, open({path!r}, 'w'))",
        "poly(x, open({path!r}, 'w'))",
        "Q(open({path!r}, 'w')):x",
        "I([open({path!r}, 'w') for _ in x])",
        "I((lambda: open({path!r}, 'w'))())",
        "I(f'{{open({path!r}, \"w\")}}')",
    ],
)
def test_no_code_runs(attack, tmp_path):
    with pytest.raises(InputError):
        matrix(attack.format(path=str(tmp_path / "made")))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x + z", "needs one ~"),
        ("y + x ~ z", "left of ~"),
        ("y ~", "ends too soon"),
        ("y ~ (x + z", "unmatched"),
        ("y ~ log(x", "never closed"),
        ("y ~ body mass", "backticks"),
        ("y ~ x ? g", r"Cannot read '\?'"),
        ("y ~ x + z)", "unmatched"),
        ("y ~ (x + z) g", r"lacks a \+"),
        ("y ~ (x + z)**1.5", "whole number"),
        ("y ~ I(g %in% c('a', 'b'))", r"in \[a, b\]"),
        ("y ~ I(x > 1 & z > 1)", "bracket each comparison"),
        ("y ~ x**2", r"I\(x\*\*2\)"),
        ("y ~ 2*x", r"inside I\(\)"),
        ("y ~ x * : z", "operator"),
        ("y ~ flg", "Did you mean 'flag'"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ bs(x, df=4)", "rcs"),
        ("y ~ log(g)", r"log\(g\).*holds text"),
        ("y ~ log(x, 2)", "takes 1"),
        ("y ~ log(z)", "no finite value in row"),
        ("y ~ I(g == 'bb')", "Did you mean 'b'"),
        ("y ~ C(g, Treatment('d'))", "no row used has the level 'd'"),
        ("y ~ C(g, levels=['a'])", "'b', 'c'"),
        ("y ~ C(g, Sum)", "treatment coding"),
        ("y ~ log(poly(x, 2))", "inside another"),
        ("y ~ rcs(k, 4)", "needs 4 distinct values"),
        ("y ~ rcs(x, knots=[3, 2, 4])", "rising"),
        ("y ~ I(3)", "names no column"),
        ("y ~ x + Y", "both sides"),
        ("y ~ x + log(X)", "same column"),
        ("y ~ poly(x * 1e40, 5)", "too large"),
        ("y ~ 0", "neither"),
    ],
)
def test_mistakes_are_named(formula, message):
    with pytest.raises(InputError, match=message):
        make_sample(formula, DATA)


@pytest.mark.parametrize(
    "right",
    [
        pytest.param("x + " * 300_000 + "x", id="length"),
        pytest.param("(" * 500 + "x" + ")" * 500, id="brackets"),
        pytest.param("I(" + "-" * 100 + "x)", id="depth"),
        pytest.param("*".join(f"log(x + {k})" for k in range(40)), id="products"),
        "(x + z + g)**1000000000",
        ".**9",
        pytest.param("(" + "+".join(f"log(x + {k})" for k in range(60)) + ")**4", id="powers"),
        "poly(x, 1000000000)",
        "rcs(x, 1000000)",
        "C(x):C(z):C(`body mass`):C(log(x))",
    ],
)
def test_limits_are_refused(right):
    with pytest.raises(InputError, match=r"limit is|to 20"):
        matrix(right)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*"xzg+-*:/^().01 2`'{},~", "I(", "C(", "rcs(", "%in%"]), max_size=9)
)
def test_any_text_fits_or_is_an_input_error(pieces):
    try:
        sample = make_sample("y ~ " + "".join(pieces), DATA)
    except InputError:
        return
    assert sample.X.shape == (60, len(sample.design.column_names))


def test_formulas_do_not_import_formulaic():
    script = (
        "import sys; from berkson.tables.sample import make_sample;"
        "make_sample('y ~ . + C(x) + log(x):x - 1', {'y': [0, 1], 'x': [1, 2]});"
        "print('formulaic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
