"""Marginal effects against differences of the model's own predictions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import berkson


@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_kind_of_variable_by_definition(n_classes):
    random, n_rows = np.random.default_rng(0), 2000
    table = pd.DataFrame(random.normal(size=(n_rows, 4)), columns=["line", "curve", "mixed", "o"])
    table["many"] = random.choice([f"m{level:02}" for level in range(35)], n_rows)
    table["few"], table["flag"] = (
        random.choice(list("abc"), n_rows),
        random.integers(2, size=n_rows),
    )
    table["y"], table["n"] = random.integers(n_classes, size=n_rows), random.integers(1, 4, n_rows)
    formula = "y ~ line + rcs(curve, 4) + few * mixed + many + flag"
    model = berkson.fit(formula, table, counts="n", offset="o" if n_classes == 2 else None)

    def effects(coef):
        def mean(**values):
            risks = replace(model, scoring_coef=coef).predict(table.assign(**values))
            return np.atleast_1d(np.average(risks, axis=0, weights=table["n"]))

        found = {
            name: (mean(**{name: table[name] + 1e-4}) - mean(**{name: table[name] - 1e-4})) / 2e-4
            for name in ("line", "curve", "mixed")
        }
        found["few[T.c]"] = mean(few="c") - mean(few="a")
        found["many[T.m34]"] = mean(many="m34") - mean(many="m00")
        found["flag"] = mean(flag=1) - mean(flag=0)
        return pd.DataFrame(found).iloc[-1].rename(lambda name: "2:" * (n_classes > 2) + name)

    expected = effects(model.scoring_coef)
    found = model.marginal_effects(table).loc[expected.index]
    np.testing.assert_allclose(found["effect"], expected, rtol=1e-6)

    # Under a covariance of rank 1, an error is the size of the derivative along its one axis.
    axis = model.covariance_root @ random.normal(size=model.covariance_root.shape[1])
    errors = replace(
        model, covariance=replace(model.covariance, root=axis[:, None])
    ).marginal_effects(table)["se"]
    step = 1e-3 * axis.reshape(model.scoring_coef.shape)
    change = (effects(model.scoring_coef + step) - effects(model.scoring_coef - step)) / 2e-3
    np.testing.assert_allclose(errors[expected.index], change.abs(), rtol=1e-4)
