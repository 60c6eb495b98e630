"""Paths, penalised models and cross-validation against R's glmnet."""

import formulaic
import numpy as np
import pytest
from r_cases import read_case
from scipy import sparse
from sklearn.model_selection import PredefinedSplit

import berkson
from berkson.engine.dataset import make_dataset
from berkson.engine.folds import Fold
from berkson.engine.recipe import PenaltyRecipe
from berkson.engine.tuning import PenaltySearch

PATHS = [
    *(
        f"{data}_{kind}"
        for data in ("wdbc", "housing_multinomial")
        for kind in ("lasso", "ridge", "enet")
    ),
    "birthwt_enet_penalty_factor",
    "birthwt_lasso_unstandardized",
]


def design(case):
    outcome, terms = case["formula"].split(" ~ ")
    X = formulaic.model_matrix(terms, case["frame"]).drop(columns="Intercept").astype(float)
    rows = case["frame"].loc[X.index]
    y = rows[outcome]
    return X, y if case["positive"] is None else y.astype(str) == str(case["positive"]), rows


def by_name(path, index, columns):
    table = np.column_stack([np.atleast_1d(path.intercept[index]), np.atleast_2d(path.coef[index])])
    prefixes = [""] if len(table) == 1 else [f"{label}:" for label in path.classes]
    names = [prefix + name for prefix in prefixes for name in ["Intercept", *columns]]
    return dict(zip(names, table.ravel(), strict=True))


def assert_matches(got, expected, case):
    assert set(got.keys()) == set(expected)
    found, wanted = np.array([[got[name], value] for name, value in expected.items()]).T
    np.testing.assert_allclose(found, wanted, **case["tolerance"])
    np.testing.assert_array_equal(found == 0, wanted == 0)


@pytest.mark.parametrize("store", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("name", PATHS)
def test_path(name, store):
    case = read_case(name)
    (X, y, rows), options = design(case), case["options"]
    arguments = {
        "l1_ratio": options["alpha"],
        "standardize": options["standardize"],
        "sample_weight": rows[options["weights"]] if "weights" in options else None,
        "penalty_factor": [options.get("penalty_factor", {}).get(column, 1) for column in X],
    }
    path = berkson.logistic_path(store(X), y, options["lambda"], **arguments)
    for index, expected in enumerate(case["expected"]["path"]):
        assert_matches(by_name(path, index, X.columns), expected["coef"], case)
    if "lambda_max" in case["expected"]:
        top = berkson.logistic_path(store(X), y, n_lambdas=1, **arguments)
        assert top.lambdas == pytest.approx([case["expected"]["lambda_max"]], rel=1e-9)
        assert not top.coef.any()


@pytest.mark.parametrize("name", PATHS)
def test_model_at_a_given_strength(name):
    case = read_case(name)
    options = case["options"]
    for expected in case["expected"]["path"]:
        penalty = berkson.Penalty(
            options["alpha"],
            expected["lambda"],
            options["standardize"],
            options.get("penalty_factor"),
        )
        model = berkson.fit(
            case["formula"],
            case["frame"],
            case["positive"],
            penalty=penalty,
            counts=options.get("weights"),
        )
        assert_matches(model.coef, expected["coef"], case)


def clipped_deviance(y, event_probability):
    clipped = np.clip(event_probability, 1e-5, 1 - 1e-5)
    return -2 * np.mean(np.log(np.where(y, clipped, 1 - clipped)))


@pytest.mark.parametrize("name", ["wdbc_cv_lasso", "pima_cv_enet"])
def test_cross_validation(name):
    case = read_case(name)
    (X, y, rows), options, expected = design(case), case["options"], case["expected"]
    columns, X, y = X.columns, X.to_numpy(), y.to_numpy()
    folds = [Fold(test) for _, test in PredefinedSplit(rows["fold"]).split()]

    def judge(fold):
        return lambda coefs: [
            clipped_deviance(y[fold.test], 1 / (1 + np.exp(-coef[0] - X[fold.test] @ coef[1:])))
            for coef in coefs[:, 0]
        ]

    recipe = PenaltyRecipe(options["alpha"], standardize=True, mean_loss=True)
    sizes = np.array([len(fold.test) for fold in folds])
    plan = PenaltySearch(make_dataset(X, y.astype(int)), [recipe], folds, sizes, judge)
    _, tuning = plan.best_curve(plan.run(np.array(options["lambda"])))
    np.testing.assert_allclose(tuning.mean, expected["cv_mean"], **case["tolerance"])
    np.testing.assert_allclose(tuning.standard_error, expected["cv_se"], **case["tolerance"])
    assert tuning.strengths[tuning.best] == expected["lambda_min"]
    assert tuning.strengths[tuning.within_one_error] == expected["lambda_1se"]

    path = berkson.logistic_path(X, y, options["lambda"], options["alpha"])
    assert path.n_nonzero.tolist() == expected["n_nonzero"]
    assert_matches(by_name(path, tuning.best, columns), expected["coef_min"], case)
    assert_matches(by_name(path, tuning.within_one_error, columns), expected["coef_1se"], case)
