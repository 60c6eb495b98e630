import numpy as np
import pytest

from berkson.assess.cases import Cases
from berkson.assess.resampling import draw_bootstrap, draw_folds

Y = (np.arange(60) % 5 == 0).astype(int)
CLUSTERS = np.arange(60) // 4
KINDS = {
    "rows": {},
    "counts": {"counts": np.arange(60) % 4},
    "large counts": {"counts": 1 + np.arange(60) * 1000},
    "billions": {"counts": np.full(60, 1e9)},
    "fractional counts": {"counts": 0.5 + np.arange(60) % 2},
    "clusters": {"clusters": CLUSTERS, "counts": 1 + np.arange(60) % 2},
}


@pytest.mark.parametrize("kind", KINDS)
def test_folds_partition_the_individuals_and_the_bootstrap_is_unbiased(kind):
    cases, random = Cases.of_rows(Y, **KINDS[kind]), np.random.default_rng(0)
    np.testing.assert_array_equal(draw_folds(cases, 5, random).sum(axis=0), cases.counts)
    np.testing.assert_allclose(draw_bootstrap(cases, 4000, random).mean(0), cases.counts, rtol=0.08)


@pytest.mark.parametrize("kind", ["rows", "counts", "large counts"])
def test_folds_share_out_each_class_evenly(kind):
    cases = Cases.of_rows(Y, **KINDS[kind])
    folds = draw_folds(cases, 5, np.random.default_rng(0))
    assert np.ptp(folds @ cases.labels) <= 1
    assert np.ptp(folds @ (1 - cases.labels)) <= 1


@pytest.mark.parametrize("draw", [draw_bootstrap, draw_folds])
def test_a_cluster_stays_whole(draw):
    cases = Cases.of_rows(Y, **KINDS["clusters"])
    copies = (draw(cases, 5, np.random.default_rng(0)) / cases.counts).reshape(5, 15, 4)
    assert np.ptp(copies, axis=2).max() == 0
    assert np.ptp(copies, axis=1).min() > 0
