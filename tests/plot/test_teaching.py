import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.svm import LinearSVC

import berkson
from berkson import GradientDescentClassifier, InputError, plot
from berkson.data import BREAST_CANCER
from berkson.plot.style import offscreen_axes

FEATURES = ["mean_radius", "worst_concave_points"]


@pytest.fixture(scope="module")
def tumours():
    table = pd.read_csv(BREAST_CANCER)
    return table.assign(texture=np.where(table.mean_texture > 19, "rough", "smooth"))


@pytest.fixture
def ax():
    return offscreen_axes()


def line(ax, start):
    [found] = [each for each in ax.lines if each.get_label().startswith(start)]
    return found.get_xydata().T


def boundary(ax):
    contours = [each for each in ax.collections if isinstance(each, ContourSet)]
    return np.concatenate([path.vertices for each in contours for path in each.get_paths()])


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_sigmoid(ax):
    assert plot.sigmoid(ax) is ax
    z, p = line(ax, "$p")
    np.testing.assert_allclose(p, 1 / (1 + np.exp(-z)))


def test_log_loss(ax):
    assert plot.log_loss(ax) is ax
    p, losses = line(ax, "y = 0")
    np.testing.assert_allclose(losses, -np.log(1 - p))
    np.testing.assert_allclose(line(ax, "y = 1")[1], -np.log(p))


def test_only_the_log_loss_is_convex(ax):
    assert plot.convexity(ax=ax) is ax
    assert np.diff(line(ax, "Log loss")[1], 2).min() > 0
    assert np.diff(line(ax, "Squared error")[1], 2).min() < 0


def test_convexity_draws_the_costs_of_all_the_rows(ax):
    rng = np.random.default_rng(0)
    x = rng.standard_t(3, 20_000)
    y = rng.random(len(x)) < 1 / (1 + np.exp(-x))
    plot.convexity(x, y, ax)
    weights, log_losses = line(ax, "Log loss")
    scores = np.outer(weights, (x - x.mean()) / x.std())
    expected = np.mean(np.logaddexp(0, scores) - y * scores, axis=1)
    np.testing.assert_allclose(log_losses, expected, atol=1e-5)
    expected = np.mean((y - (1 + np.tanh(scores / 2)) / 2) ** 2, axis=1)
    np.testing.assert_allclose(line(ax, "Squared error")[1], expected, atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        GradientDescentClassifier(),
        berkson.LogisticRegression(C=100),
        make_pipeline(StandardScaler(), PolynomialFeatures(), LogisticRegression()),
    ],
)
def test_the_boundary_is_where_the_odds_are_even(tumours, model, ax):
    X, y = tumours[FEATURES], tumours.diagnosis
    model.fit(X[:500], y[:500])
    # The model's columns are found by name, whatever else the table holds.
    assert plot.decision_boundary(model, tumours[:500], y[:500], X[500:], y[500:], ax=ax) is ax
    on_line = model.predict_proba(pd.DataFrame(boundary(ax), columns=FEATURES))
    np.testing.assert_allclose(on_line, 0.5, atol=1e-3)
    points = {each.get_label(): each.get_offsets() for each in ax.collections}
    assert len(points["malignant, test"]) == (y[500:] == "malignant").sum()
    assert (ax.get_xlabel(), ax.get_ylabel()) == tuple(FEATURES)


def test_the_boundary_of_a_formula(tumours, ax):
    formula = "diagnosis ~ log(mean_radius) + worst_concave_points"
    model = berkson.fit(formula, tumours, positive="benign")
    plot.decision_boundary(model, tumours, ax=ax)
    grid = pd.DataFrame(boundary(ax), columns=[ax.get_xlabel(), ax.get_ylabel()])
    np.testing.assert_allclose(model.predict(grid), 0.5, atol=1e-3)
    points = {each.get_label(): each.get_offsets() for each in ax.collections}
    assert len(points["benign"]) == 357
    assert ax.figure.axes[1].get_ylabel() == "Probability of benign"


@pytest.mark.parametrize("by_formula", [True, False])
def test_a_factor_gets_a_band_for_each_level(tumours, by_formula, ax):
    if by_formula:
        model = berkson.fit("diagnosis ~ texture + mean_radius", tumours)
    else:
        coding = make_column_transformer((OneHotEncoder(), ["texture"]), remainder="passthrough")
        model = make_pipeline(coding, berkson.LogisticRegression())
        model.fit(tumours[["texture", "mean_radius"]], tumours.diagnosis)
    plot.decision_boundary(model, tumours, None if by_formula else tumours.diagnosis, ax=ax)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["rough", "smooth"]
    across, up = boundary(ax).T
    assert up[across < 0.4].max() < up[across > 0.6].min()


@pytest.mark.parametrize("model", [berkson.LogisticRegression(), LinearSVC()])
def test_three_classes(model, ax):
    X, y = load_iris(return_X_y=True)
    plot.decision_boundary(model.fit(X[:, :2], y), X[:, :2], y, ax=ax)
    assert legend(ax) == ["Boundary", "0", "1", "2"]
    scores = np.sort(model.decision_function(boundary(ax)))
    assert np.max(scores[:, 2] - scores[:, 1]) < 0.1


def test_a_boundary_needs_two_features(ax):
    X, y = load_iris(return_X_y=True)
    with pytest.raises(InputError, match="two features, not 4"):
        plot.decision_boundary(berkson.LogisticRegression().fit(X, y), X, y, ax=ax)


def test_the_cost_ends_on_the_optimum(tumours, ax):
    X, y = tumours[FEATURES], tumours.diagnosis
    assert plot.cost_history(GradientDescentClassifier().fit(X, y), X, y, ax=ax) is ax
    costs = line(ax, "Gradient descent")[1]
    assert costs[0] == pytest.approx(np.log(2))
    assert costs[-1] == pytest.approx(line(ax, "Least")[1, 0])


@pytest.mark.parametrize("options", [{}, {"C": 10, "fit_intercept": False}])
def test_the_paths_lead_to_the_optimum(tumours, options, ax):
    X, y = tumours[FEATURES], tumours.diagnosis
    model = GradientDescentClassifier(**options).fit(X, y, coef_init=[0.1, 0.2])
    assert plot.descent_paths(X, y, model, ax=ax) is ax
    for name in ("Batch", "Per-sample", "Newton", "This fit"):
        assert line(ax, name)[:, 0] == pytest.approx([0.1, 0.2])
    assert line(ax, "Newton")[:, -1] == pytest.approx(model.coef_[0], rel=0.01)
    assert line(ax, "Batch")[:, -1] == pytest.approx(model.coef_[0], rel=0.01)
    assert line(ax, "Optimum")[:, 0] == pytest.approx(model.coef_[0])
