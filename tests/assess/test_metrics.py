import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from r_cases import read_case
from scipy.special import expit, logit, ndtri, softmax
from scipy.stats import binomtest
from sklearn import metrics as sk

from berkson import InputError
from berkson.assess.calibration import grouped_rates, smooth_rates
from berkson.assess.cases import Cases, Predictions
from berkson.assess.decisions import chosen_thresholds, confusion_table, threshold_table
from berkson.assess.metrics import measure, point_values, standard_errors, with_intervals
from berkson.assess.ranking import operating_points
from berkson.assess.sample_size import minimum_sample_size
from berkson.assess.views import ONE_VIEW, ClassViews

PIMA = read_case("pima_metrics")["expected"]
Y, RISKS = np.array(PIMA["y_test"]), np.array(PIMA["prob_test"])


def binary(y=Y, risks=RISKS, **roles):
    cases = Cases.of_rows(y, **roles)
    return Predictions(cases, logit(risks)[None, cases.rows])


def summary(predictions):
    values = point_values(predictions)
    return values, standard_errors(predictions, values)


def test_metrics_match_r():
    values, errors = summary(binary())
    for key in values.keys() - {"average_precision"}:
        assert values[key] == pytest.approx(PIMA[key], rel=1e-8)
    assert errors["auc"] == pytest.approx(PIMA["auc_se"], rel=1e-8)


@given(st.integers(0, 10**6), st.integers(2, 40))
@settings(derandomize=True, deadline=None, max_examples=25)
def test_a_batch_with_ties_and_weights_matches_scikit_learn(seed, n_distinct):
    random = np.random.default_rng(seed)
    y, mass = np.arange(30) % 2, random.integers(1, 4, (3, 30)) * (random.random((3, 30)) < 0.9)
    scores = random.normal(size=n_distinct)[random.integers(n_distinct, size=(3, 30))]
    (got,) = measure(ONE_VIEW, scores[None], Cases.of_rows(y), mass.astype(float))
    peers = {
        "auc": sk.roc_auc_score,
        "average_precision": sk.average_precision_score,
        "brier": sk.brier_score_loss,
        "log_loss": sk.log_loss,
    }
    for key, peer in peers.items():
        expected = [peer(y, expit(s), sample_weight=w) for s, w in zip(scores, mass, strict=True)]
        np.testing.assert_allclose(got[key], expected, rtol=1e-10)


def test_the_auc_of_held_out_predictions_compares_pairs_within_folds():
    folds, risks = np.arange(len(Y)) // 40, np.clip(RISKS.round(1), 0.01, 0.99)
    held_out = Predictions(Cases.of_rows(Y), logit(risks)[None], folds)
    aucs = [sk.roc_auc_score(Y[folds == fold], risks[folds == fold]) for fold in range(4)]
    pairs = np.bincount(folds, Y) * np.bincount(folds, 1 - Y)
    assert point_values(held_out)["auc"] == pytest.approx(np.average(aucs, weights=pairs))


def test_roc_points_match_scikit_learn():
    risks = np.clip(RISKS.round(1), 0.01, 0.99)
    found, false = operating_points(binary(risks=risks))
    fpr, tpr, _ = sk.roc_curve(Y, risks, drop_intermediate=False)
    np.testing.assert_allclose([false / false[-1], found / found[-1]], [fpr, tpr], atol=1e-12)


def test_counts_and_trials_equal_repeated_rows():
    counts = np.arange(len(Y)) % 3
    repeated = summary(binary(np.repeat(Y, counts), np.repeat(RISKS, counts)))
    for roles in ({"counts": counts}, {"trials": counts}):
        for got, expected in zip(summary(binary(**roles)), repeated, strict=True):
            assert got == pytest.approx(expected, rel=1e-9, nan_ok=True)


def test_weights_and_copies_within_a_cluster_add_no_information():
    _, plain = summary(binary())
    _, weighted = summary(binary(weights=np.full(len(Y), 100.0)))
    assert weighted == pytest.approx(plain, nan_ok=True)
    clusters = np.tile(np.arange(len(Y)), 5)
    _, clustered = summary(binary(np.tile(Y, 5), np.tile(RISKS, 5), clusters=clusters))
    assert clustered == pytest.approx(plain, rel=0.01, nan_ok=True)


def test_standard_errors_match_the_spread_over_samples():
    random = np.random.default_rng(0)
    risks = expit(random.normal(-0.5, 1.2, (200, 600)))
    results = [summary(binary(random.random(600) < each, each)) for each in risks]
    for key in results[0][0].keys() - {"average_precision"}:
        spread = np.std([values[key] for values, _ in results])
        assert np.mean([errors[key] for _, errors in results]) == pytest.approx(spread, rel=0.15)


def test_perfect_constant_and_one_class_predictions_give_nan_not_errors():
    y = np.arange(20) % 2
    perfect, _ = summary(binary(y, 0.1 + 0.8 * y))
    constant, _ = summary(binary(y, np.full(20, 0.3)))
    one_class, _ = summary(binary(np.ones(20), np.linspace(0.1, 0.9, 20)))
    assert (perfect["auc"], constant["auc"]) == (1, 0.5)
    assert constant["calibration_in_the_large"] == pytest.approx(-logit(0.3))
    assert np.isnan([each["calibration_slope"] for each in (perfect, constant, one_class)]).all()
    assert np.isnan(one_class["auc"])


def test_threshold_table_has_wilson_intervals_and_net_benefit():
    row = threshold_table(binary(), [0.2, 0.3]).to_frame().loc[0.3]
    (tn, fp), (fn, tp) = sk.confusion_matrix(Y, RISKS >= 0.3)
    parts = {"sensitivity": (tp, fn), "specificity": (tn, fp), "ppv": (tp, fp), "npv": (tn, fn)}
    for key, (hits, misses) in parts.items():
        test = binomtest(hits, hits + misses)
        expected = [test.statistic, *test.proportion_ci(method="wilson")]
        np.testing.assert_allclose(row[[key, f"{key}_lower", f"{key}_upper"]], expected)
    assert row["net_benefit"] == pytest.approx((tp - fp * 0.3 / 0.7) / len(Y))


def test_costs_imply_a_threshold():
    assert chosen_thresholds(None, (1, 4)) == (0.2,)
    for threshold, costs in [(20, None), ("a", None), (0.1, (1, 2)), (None, (0, 1)), (None, 3)]:
        with pytest.raises(InputError):
            chosen_thresholds(threshold, costs)


def test_calibration_curves_recover_a_known_distortion():
    random = np.random.default_rng(0)
    risks = random.uniform(0.02, 0.98, 50_000)
    predictions = binary(random.random(len(risks)) < risks**2, risks)
    for rates in (smooth_rates(predictions), grouped_rates(predictions)):
        np.testing.assert_allclose(rates.observed, rates.predicted**2, atol=0.02)
        assert (
            np.mean((rates.lower < rates.predicted**2) & (rates.predicted**2 < rates.upper)) > 0.7
        )


def test_multinomial_metrics_match_scikit_learn():
    random = np.random.default_rng(1)
    y = random.integers(4, size=200)
    scores = random.normal(size=(4, 200)) + np.eye(4)[y].T
    predictions = Predictions(Cases.of_rows(y), scores, views=ClassViews(tuple("abcd")))
    risks = softmax(scores, axis=0).T
    values, errors = summary(predictions)
    assert values["log_loss"] == pytest.approx(sk.log_loss(y, risks))
    assert values["brier"] == pytest.approx(sk.brier_score_loss(y, risks))
    assert values["auc"] == pytest.approx(sk.roc_auc_score(y, risks, multi_class="ovr"))
    alone, alone_errors = summary(binary(y == 2, risks[:, 2]))
    assert values["calibration_slope:2"] == pytest.approx(alone["calibration_slope"])
    assert errors["auc:2"] == pytest.approx(alone_errors["auc"])
    matrix = confusion_table(predictions).to_frame().drop(columns="recall")
    np.testing.assert_array_equal(matrix, sk.confusion_matrix(y, risks.argmax(axis=1)))


def test_the_sample_sizes_are_the_least_that_meet_each_criterion():
    size = minimum_sample_size(24, 0.174, 0.288)

    def shrinkage(n):  # van Houwelingen's, solved for the apparent R-squared by iteration
        factor = 0.9
        for _ in range(200):
            factor = 1 + 24 / (n * np.log(1 - 0.288 / factor))
        return factor

    def optimism(n):
        largest = 1 - np.exp(2 * (0.174 * np.log(0.174) + 0.826 * np.log(0.826)))
        return (0.288 / shrinkage(n) - 0.288) / largest

    assert shrinkage(size.shrinkage - 1) < 0.9 <= shrinkage(size.shrinkage)
    assert optimism(size.optimism - 1) > 0.05 >= optimism(size.optimism)
    assert size.overall_risk == np.ceil(1.96**2 * 0.174 * 0.826 / 0.05**2)


@pytest.mark.parametrize("auc", [0.75, 0.97])
def test_the_auc_interval_covers_with_ten_events(auc):
    random, y, hits = np.random.default_rng(0), np.arange(210) < 10, []
    for _ in range(300):
        predictions = binary(y, expit(random.normal(2**0.5 * ndtri(auc) * y)))
        limits = with_intervals(*summary(predictions), predictions)["auc"]
        hits.append(limits.lower <= auc <= limits.upper)
    assert np.mean(hits) > 0.93


def test_a_high_auc_keeps_delongs_interval_with_fifty_events():
    random, y = np.random.default_rng(1), np.arange(200) < 50
    scores = random.normal(2.6 * y)
    wins = scores[y][:, None] > scores[~y]
    error = np.sqrt(wins.mean(axis=1).var(ddof=1) / 50 + wins.mean(axis=0).var(ddof=1) / 150)
    predictions = binary(y, expit(scores))
    limits = with_intervals(*summary(predictions), predictions)["auc"]
    assert limits.lower == pytest.approx(wins.mean() - ndtri(0.975) * error, rel=1e-9)
