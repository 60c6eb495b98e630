"""A fingerprint does not depend on how the rows are cut into runs."""

import numpy as np
import pytest

import berkson
from berkson.tables.recipe import fingerprint


def test_runs_of_rows_add_up_to_the_whole(monkeypatch):
    random = np.random.default_rng(0)
    table = {name: random.random(500) for name in ("x", "w", "shift")}
    table |= {"y": random.random(500) < 0.4, "kind": random.choice(list("abc"), 500)}

    def found():
        return berkson.fit("y ~ x + kind", table, weights="w", offset="shift").recipe.fingerprint

    whole = found()
    monkeypatch.setattr(fingerprint, "_ROWS_IN_CACHE", 64)
    parts = found()
    assert parts.matches(whole)
    assert parts.predictors == pytest.approx(whole.predictors, rel=1e-12)
