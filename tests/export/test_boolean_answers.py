"""A column of yes and no, which DuckDB reads from a file as booleans."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import berkson


def answers(no, yes):
    random = np.random.default_rng(0)
    flags = random.random(300) < 0.4
    events = random.logistic(size=300) < 2 * flags - 1
    return pd.DataFrame({"y": np.where(events, "yes", "no"), "owes": np.where(flags, yes, no)})


@pytest.mark.parametrize("pair", [("no", "yes"), ("No", "Yes"), ("F", "T")])
@pytest.mark.parametrize("penalty", [None, berkson.Penalty(0, 0.01)])
def test_duckdb_scores_the_training_file_as_predict_does(pair, penalty, tmp_path):
    data = answers(*pair)
    data.to_csv(tmp_path / "data.csv", index=False)
    model = berkson.fit("y ~ owes", data, penalty=penalty)
    model.export(tmp_path / "score.sql")
    with duckdb.connect() as database:
        database.read_csv(str(tmp_path / "data.csv")).to_table("data")
        scored = database.sql((tmp_path / "score.sql").read_text()).df()
    assert scored["owes"].dtype == bool
    labels = {"owes": np.where(scored["owes"], pair[1], pair[0])}
    np.testing.assert_allclose(scored["probability"], model.predict(labels), rtol=1e-12)
    np.testing.assert_array_equal(model.predict(scored), model.predict(labels))
    np.testing.assert_allclose(
        berkson.evaluate(model, scored).table["estimate"],
        berkson.evaluate(model, data).table["estimate"],
        atol=1e-9,
    )


@pytest.mark.parametrize(
    ("pair", "cells"), [(("F", "M"), [False, True]), (("no", "yes"), [1, 2])], ids=["sex", "codes"]
)
def test_other_labels_and_numeric_codes_are_not_guessed(pair, cells):
    model = berkson.fit("y ~ owes", answers(*pair))
    found = model.predict({"owes": [*cells, pair[0]]}, reasons=True)
    assert found["probability"].isna().tolist() == [True, True, False]
