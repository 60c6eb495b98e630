"""The default penalty's scales, against the same objective posed on rescaled columns."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import berkson
from berkson import Penalty
from berkson.tables.sample import make_sample

RANDOM = np.random.default_rng(0)
N = 2000
ROWS = pd.DataFrame(
    {
        "x": RANDOM.normal(50, 10, N),
        "flag": RANDOM.random(N) < 0.3,
        "rare": (RANDOM.random(N) < 0.02) * RANDOM.choice([-30, 30], N),
        "g": RANDOM.choice(list("abc"), N, p=[0.7, 0.28, 0.02]),
        "n": RANDOM.integers(1, 4, N),
    }
)
ROWS["y"] = RANDOM.random(N) < expit((ROWS.x - 50) / 10 + ROWS.flag - (ROWS.g == "b"))
RIDGE = Penalty(l1_ratio=0, strength=0.01)


def ridge_slopes(X, scales):
    reference = LogisticRegression(C=1 / (0.01 * N), solver="newton-cholesky", tol=1e-12)
    return reference.fit(X / scales, ROWS.y).coef_[0] / scales


@pytest.mark.parametrize("memory", [None, "50kB"])
def test_each_kind_of_column_gets_its_scale(memory, tmp_path):
    formula = "y ~ x + flag + rare + g + x:g + flag:g"
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    model = berkson.fit(formula, tmp_path / "rows.csv", penalty=RIDGE, memory=memory)
    size = np.sqrt((ROWS.x**2).mean())
    scales = np.array([ROWS.x.std(ddof=0), 1, 30, 1, 1, size, size, 1, 1])
    expected = ridge_slopes(make_sample(formula, ROWS).X.toarray(), scales)
    np.testing.assert_allclose(model.coef.iloc[1:], expected, rtol=1e-5)


def test_libsvm_features_get_the_same_scales(tmp_path):
    X = ROWS[["x", "flag", "rare"]].to_numpy(float)
    dump_svmlight_file(X, ROWS.y, str(tmp_path / "rows.libsvm"), zero_based=False)
    model = berkson.fit("label ~ .", tmp_path / "rows.libsvm", penalty=RIDGE)
    expected = ridge_slopes(X, np.array([X[:, 0].std(), 1, 30]))
    np.testing.assert_allclose(model.coef.iloc[1:], expected, rtol=1e-5)


def test_counts_give_the_scales_of_copies():
    formula, copies = "y ~ rare + x * g", ROWS.loc[ROWS.index.repeat(ROWS.n)]
    counted = berkson.fit(formula, ROWS, penalty=RIDGE, counts="n")
    np.testing.assert_allclose(counted.coef, berkson.fit(formula, copies, penalty=RIDGE).coef, 1e-5)


@pytest.mark.parametrize("standardize", [True, False, "auto"])
def test_a_saved_model_refits_as_it_was_fitted(standardize, tmp_path):
    penalty = Penalty(strength=0.01, standardize=standardize)
    berkson.fit("y ~ x + g", ROWS, penalty=penalty).save(tmp_path / "model.json")
    assert berkson.load(tmp_path / "model.json").settings.penalty == penalty


def test_a_large_factor_of_noise_does_little_harm():
    rows = ROWS.assign(k=np.arange(N) % 300)
    train, test = rows[:900], rows[900:]

    def loss(formula, standardize):
        model = berkson.fit(formula, train, penalty=Penalty(0, standardize=standardize, folds=3))
        return log_loss(test.y, model.predict(test))

    wide = "y ~ x + flag + g + C(k)"
    assert loss(wide, "auto") < loss("y ~ x + flag + g", "auto") + 0.01 < loss(wide, True)
