import numpy as np
import pytest
from r_cases import read_data
from sklearn.metrics import roc_auc_score

import berkson
from berkson import plot
from berkson.model.effects import effects_of
from berkson.plot.style import offscreen_axes

FRAME = read_data("birthwt")


@pytest.fixture(scope="module")
def model():
    return berkson.fit("low ~ lwt * smoke + race", FRAME)


def test_the_roc_curve_encloses_the_auc(model):
    x, y = plot.roc(berkson.evaluate(model, FRAME), offscreen_axes()).lines[1].get_data()
    assert np.trapezoid(y, x) == pytest.approx(
        roc_auc_score(FRAME["low"], model.predict(FRAME)), abs=1e-3
    )


def test_the_decision_curve_is_the_net_benefit(model):
    x, y = plot.decision_curve(berkson.evaluate(model, FRAME), offscreen_axes()).lines[0].get_data()
    flagged = model.predict(FRAME).to_numpy() >= x[:, None]
    gains = np.where(FRAME["low"], 1, -(x / (1 - x))[:, None])
    np.testing.assert_allclose(y, (flagged * gains).mean(axis=1), atol=1e-12)


@pytest.mark.parametrize(
    "draw",
    [
        plot.roc,
        plot.precision_recall,
        plot.calibration,
        plot.decision_curve,
        plot.risk_distribution,
    ],
)
def test_a_plot_says_where_its_predictions_come_from(model, draw):
    assert "held-out" in draw(berkson.validate(model, FRAME, 10), offscreen_axes()).get_title()
    assert "training" in draw(berkson.evaluate(model, FRAME), offscreen_axes()).get_title()
    with pytest.raises(berkson.InputError, match="validate"):
        draw(model)


@pytest.mark.parametrize(
    "draw", [plot.roc, plot.precision_recall, plot.calibration, plot.risk_distribution]
)
def test_a_legend_of_classes_covers_no_curve_and_no_label(draw):
    result = berkson.evaluate(berkson.fit("race ~ lwt + smoke", FRAME), FRAME)
    ax = draw(result, offscreen_axes())
    ax.figure.draw_without_rendering()
    legend = ax.get_legend().get_window_extent()
    assert 0 <= legend.y0 < legend.y1 <= ax.xaxis.label.get_window_extent().y0
    assert len(ax.get_legend().get_texts()) == 3


def test_the_forest_sets_each_predictor_against_its_reference(model):
    coef, (low, middle, high) = model.coef, FRAME["lwt"].quantile([0.25, 0.5, 0.75])
    expected = {
        "lwt: 140 vs 110 (where smoke = 0)": coef["lwt"] * (high - low),
        "lwt: 140 vs 110 (where smoke = 1)": (coef["lwt"] + coef["lwt:smoke"]) * (high - low),
        "smoke: 1 vs 0 (where lwt = 121)": coef["smoke"] + coef["lwt:smoke"] * middle,
        "race: other vs black": coef["race[T.other]"],
        "race: white vs black": coef["race[T.white]"],
    }
    ax = plot.forest(model, offscreen_axes())
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert dict(zip(labels, np.log(ax.lines[1].get_xdata()), strict=True)) == pytest.approx(
        expected
    )
    limits = model.odds_ratios().loc["race[T.white]"]
    np.testing.assert_allclose(np.exp(effects_of(model)[-1].change), limits)


def test_a_partial_effect_holds_the_others_typical(model):
    x, y = plot.partial_effect(model, "lwt", offscreen_axes()).lines[0].get_data()
    rows = {"lwt": x, "smoke": [0] * len(x), "race": ["white"] * len(x)}
    np.testing.assert_allclose(y, model.predict(rows))
