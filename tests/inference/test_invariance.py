"""What must not change a result."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import berkson

pytestmark = pytest.mark.filterwarnings("ignore::berkson.SeparationWarning")


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    seed=st.integers(0, 10_000),
    scale=st.sampled_from([2.0**-20, 1.0, 2.0**20]),
    shift=st.sampled_from([0.0, 2020.0, 1.7e9]),
    method=st.sampled_from(["auto", "ml", "firth"]),
    cov=st.sampled_from(["model", "HC0"]),
)
def test_order_units_and_origin(seed, scale, shift, method, cov):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"x": random.integers(-9, 10, 60), "g": np.repeat(list("abc"), [30, 26, 4])}
    )
    data["y"] = random.random(60) < expit(0.2 * data.x)
    moved = data.assign(x=(data.x + shift) * scale).sample(frac=1, random_state=seed)
    first, second = (berkson.fit("y ~ x + g", d, method=method, cov=cov) for d in (data, moved))
    assert first.notices == second.notices
    found = second.coefficients(moved).drop("Intercept")
    found.loc["x", ["estimate", "se", "lower", "upper"]] *= scale
    expected = first.coefficients(data).drop("Intercept")
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6, atol=1e-7)
