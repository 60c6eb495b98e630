"""Labels and a finished validation, given to a report; and validation without one."""

import numpy as np
import pandas as pd
import pytest

import berkson
from berkson.errors import InputError
from berkson.report_page import page

_random = np.random.default_rng(1)
DATA = pd.DataFrame({"qsmk": _random.integers(2, size=200), "wt": _random.normal(size=200)})
DATA["y"] = (DATA.qsmk + DATA.wt + _random.logistic(size=200) > 0).astype(int)


@pytest.fixture(scope="module")
def model():
    return berkson.fit("y ~ qsmk + wt", DATA)


def test_labels_reach_the_effect_report(model, tmp_path):
    labels = {"qsmk": "Quit <smoking>", "qsmk=1": "Quit", "wt": "Weight", "y": "Death"}
    found = berkson.report(model, DATA, tmp_path / "r.html", exposure="qsmk", labels=labels)
    text = (tmp_path / "r.html").read_text()
    assert "The association of Quit &lt;smoking&gt; with Death" in text
    assert "adjusted for Weight" in text and "<smoking>" not in text
    assert found.tables["effects"].rows[0][0].startswith("Quit <smoking>")
    assert found.tables["risks"].rows[1][0] == "Quit <smoking> = Quit"


def test_a_validation_is_shown_and_not_repeated(model, tmp_path, monkeypatch):
    done, path = berkson.validate(model, DATA, 20, repeats=1), tmp_path / "r.html"
    monkeypatch.setattr("berkson.assess.schemes.bootstrap", None)
    assert page.report(model, DATA, path, validation=done) is done
    assert f"{done.estimates['auc'].value:.3f}" in path.read_text()
    assert "validation=...)" in path.read_text()
    with pytest.raises(InputError, match="this very model"):
        berkson.report(berkson.fit("y ~ wt", DATA), DATA, path, validation=done)
    with pytest.raises(InputError, match="so resamples cannot apply"):
        berkson.report(model, DATA, path, validation=done, resamples=5)
    with pytest.raises(InputError, match="not the data that the model was fitted to"):
        berkson.report(model, DATA[:150], path, validation=done)


def test_nested_models_have_short_labels(model):
    found = model.compare(berkson.fit("y ~ wt", DATA))
    assert found.parameters.to_dict() == {"smaller": 2, "larger": 3}


def test_risks_of_several_classes_are_refused_with_advice_that_works():
    y, risks = np.arange(90) % 3, _random.dirichlet([1, 1, 1], 90)
    with pytest.raises(InputError, match="each class against the rest"):
        berkson.evaluate_risks(y, risks)
    found = berkson.evaluate_risks(y, risks[:, 1], positive=1).estimates["brier"].value
    assert found == pytest.approx(np.mean((risks[:, 1] - (y == 1)) ** 2))


def test_small_sites_are_pooled_with_the_reason(model):
    data = DATA.assign(site=np.where(DATA.index < 176, DATA.index // 44, DATA.index // 8))
    table = berkson.validate(model, data, 5, site="site").tables["sites"]
    assert table.rows[-1][:2] == ("site: (others)", 24)
    assert "too small to judge alone" in table.notes[0] and "largest" not in table.notes[0]
