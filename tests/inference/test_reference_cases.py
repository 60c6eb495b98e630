"""Every number in R's reference cases on unpenalised inference, at the cases' own tolerances."""

import warnings

import numpy as np
import pandas as pd
import pytest
from r_cases import REFERENCE, read_case

import berkson

OTHER_SUBJECTS = ("lasso", "ridge", "enet", "metrics", "validate", "auc")
CASES = [
    path.stem
    for path in sorted((REFERENCE / "cases").glob("*.json"))
    if not any(subject in path.stem for subject in OTHER_SUBJECTS)
]
# Other programs' conventions, and values that the _expanded ones replace under counts.
NOT_OURS = {"se_logistf", "se_no_adjustment", "se_hc1_adjustment"}
PER_TABLE_ROW = {"nobs", "bic", "df_resid"}


def fit_case(case, **changes):
    options = case["options"]
    arguments = {
        key: options.get(key) for key in ("baseline", "trials", "offset", "cov", "cluster")
    }
    arguments |= {"counts": options.get("weights"), "positive": case["positive"]}
    arguments["method"] = "firth" if options.get("firth") else "ml"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", berkson.SeparationWarning)
        return berkson.fit(case["formula"], case["frame"], **arguments | changes)


def rows_of(frame):
    return {name: row.tolist() for name, row in frame.iterrows()}


def predictions(model, case):
    scored = model.predict(pd.DataFrame(case["options"]["newdata"]), interval=0.95)
    logits = np.log(scored / (1 - scored))
    link_se = (logits["upper"] - logits["lower"]) / (2 * 1.959963984540054)
    return {
        "link": logits["probability"],
        "link_se": link_se,
        "prob": scored["probability"],
        "prob_se": link_se * scored["probability"] * (1 - scored["probability"]),
        "prob_lower": scored["lower"],
        "prob_upper": scored["upper"],
    }


def infinite(model):
    names = {np.inf: "+inf", -np.inf: "-inf"}
    return {name: names.get(b, "either") for name, b in model.coef.items() if not np.isfinite(b)}


def measures(model, case):
    data = case["frame"]
    counts = case["options"].get("weights")
    return {
        "coef": lambda: model.coef,
        "se": lambda: model.se,
        "z": lambda: model.coefficients()["z"],
        "p": lambda: model.coefficients()["p"],
        "ci_wald": lambda: rows_of(model.conf_int(method="wald")),
        "ci_profile": lambda: rows_of(model.conf_int(None if model.method == "firth" else data)),
        "p_profile": lambda: model.coefficients()["p"],
        "se_model": lambda: fit_case(case, cov=None, cluster=None).se,
        "se_sampling_weights": lambda: fit_case(case, counts=None, weights=counts).se,
        "loglik": lambda: model.loglik,
        "loglik_kernel": lambda: model.loglik - model.statistics.log_arrangements,
        "loglik_penalized": lambda: model.statistics.penalised_loglik,
        "nobs": lambda: model.nobs,
        "sum_weights": lambda: model.nobs,
        "sum_trials": lambda: sum(model.statistics.class_totals),
        "n_clusters": lambda: model.statistics.n_clusters,
        "deviance": lambda: model.deviance,
        "null_deviance": lambda: model.null_deviance,
        "df_resid": lambda: model.df_resid,
        "df_resid_expanded": lambda: model.df_resid,
        "aic": lambda: model.aic,
        "bic": lambda: model.bic,
        "bic_expanded": lambda: model.bic,
        "aliased": lambda: list(model.aliased),
        "drop1": lambda: model.term_tests(data).rename(columns={"statistic": "lr"}).T,
        "hat": lambda: model.diagnostics(data)["leverage"],
        "cooks_distance": lambda: model.diagnostics(data)["cooks_distance"],
        "resid_deviance": lambda: model.diagnostics(data)["deviance_residual"],
        "resid_pearson": lambda: model.diagnostics(data)["pearson_residual"],
        "fitted": lambda: model.diagnostics(data)["fitted"],
        "gvif": lambda: model.vif().T,
        "ame": lambda: model.marginal_effects(data, discrete=False).T,
        "ame_discrete": lambda: model.marginal_effects(data).T,
        "predict": lambda: predictions(model, case),
        "separation": lambda: "complete" if model.separation.complete else "quasi-complete",
        "n_separated": lambda: model.separation.n_rows,
        "infinite": lambda: infinite(model),
    }


def check(found, expected, where, rtol, atol):
    if isinstance(expected, dict):
        for key, value in expected.items():
            check(found[key], value, f"{where}[{key}]", rtol, atol)
    elif expected is None or expected == [None, None]:
        assert not np.isfinite(found).any(), where
    elif np.asarray(expected).dtype.kind == "U":
        assert found == expected, where
    else:
        np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol, err_msg=where)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_r(name):
    case = read_case(name)
    model = fit_case(case)
    expected, ours = dict(case["expected"]), measures(model, case)
    assert set(model.coef.index) == set(expected["coef"])
    if "vif" in expected:  # R's by column; ours is by term, which is the same for a single column
        single = {k: v for k, v in expected.pop("vif").items() if k in expected["gvif"]}
        check(model.vif()["gvif"], single, "vif", 1e-8, 0)
    skipped = NOT_OURS | (PER_TABLE_ROW if "weights" in case["options"] else set())
    for key in expected.keys() - skipped:
        tolerance = case["tolerance"].get("overrides", {}).get(key, case["tolerance"])
        check(ours[key](), expected[key], key, tolerance["rtol"], tolerance["atol"])
