import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from optimality import coefficients, simulate, violation
from threadpoolctl import threadpool_info, threadpool_limits

from berkson import LogisticRegression
from berkson.engine.objective import Objective
from berkson.engine.threads import lent_to_blas, parallel_map, thread_budget


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def fit(_=None):
    return LogisticRegression().fit(*simulate(30_000, 20)).coef_


def budget():
    with thread_budget() as threads:
        return threads


def test_blas_is_held_to_one_thread_and_then_restored():
    budget()
    before = blas_threads()
    with thread_budget():
        assert set(blas_threads()) == {1}
    assert blas_threads() == before


def test_blas_is_lent_no_more_than_the_budget():
    with thread_budget() as threads:
        with lent_to_blas():
            assert set(blas_threads()) == {threads}
        assert set(blas_threads()) == {1}
        with thread_budget(1), lent_to_blas():
            assert set(blas_threads()) == {1}


@pytest.mark.parametrize("order", "CF")
def test_a_fit_on_blas_threads_is_exact_and_repeatable(order):
    X, y = simulate(6000, 100)
    first, second = (LogisticRegression().fit(np.asarray(X, order=order), y) for _ in range(2))
    np.testing.assert_array_equal(first.coef_, second.coef_)
    assert violation(coefficients(first), X, y, l2=1.0) < 1e-7


def test_outside_limits_are_respected():
    with threadpool_limits(1):
        assert budget() == 1
    with thread_budget(1):
        assert set(parallel_map(lambda _: threading.get_ident(), range(50))) == {
            threading.get_ident()
        }
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)(
            joblib.delayed(lambda: thread_budget().__enter__())() for _ in range(2)
        ) == [1, 1]


def test_nested_maps_run_serially():
    assert parallel_map(lambda _: budget(), range(4)) == [1] * 4


def test_a_failure_in_any_task_is_raised():
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda i: 1 / (i - 7), range(20))


def test_fits_from_several_threads_at_once():
    expected, before = fit(), blas_threads()
    with ThreadPoolExecutor(4) as pool:
        for coef in pool.map(fit, range(8)):
            np.testing.assert_array_equal(coef, expected)
    assert blas_threads() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_fit():
    expected = fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fit).get(timeout=120), expected)


def test_ctrl_c_stops_a_fit_and_leaves_the_next_unharmed(monkeypatch, request):
    # A test run in the background inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    expected, before, evaluate = fit(), blas_threads(), Objective.evaluate

    def interrupted(*args):
        parallel_map(lambda i: i == 3 and signal.raise_signal(signal.SIGINT), range(8))
        return evaluate(*args)

    with monkeypatch.context() as patch:
        patch.setattr(Objective, "evaluate", interrupted)
        with pytest.raises(KeyboardInterrupt):
            fit()
    assert blas_threads() == before
    np.testing.assert_array_equal(fit(), expected)


def test_n_jobs_limits_predictions_too(monkeypatch):
    X, y = simulate(200_000, 5)
    model, budgets = LogisticRegression(n_jobs=1).fit(X[:100], y[:100]), []

    def watched(function, items):
        budgets.append(budget())
        return parallel_map(function, items)

    monkeypatch.setattr("berkson.estimators.base.parallel_map", watched)
    model.predict(X)
    assert budgets == [1]


def test_the_last_fit_to_end_gives_blas_back_whichever_thread_took_it():
    budget()
    first, second = thread_budget(), thread_budget()
    with threadpool_limits(2), ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        before = blas_threads()
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__).result()
        assert set(other.submit(blas_threads).result()) == {1}
        other.submit(second.__exit__).result()
        assert blas_threads() == before


def test_a_blas_with_a_limit_for_each_thread_is_held_in_each(monkeypatch):
    class Mkl(threading.local):
        limit = 2

        def get_num_threads(self):
            return self.limit

        def set_num_threads(self, limit):
            self.limit = limit

    mkl, first, second = Mkl(), thread_budget(), thread_budget()
    monkeypatch.setattr(
        "berkson.engine.threads._blas_libraries", lambda per_thread: [mkl] * per_thread
    )
    with ThreadPoolExecutor(1) as other:
        with first:
            other.submit(second.__enter__).result()
            assert set(parallel_map(lambda _: mkl.limit, range(100))) == {1}
            assert other.submit(mkl.get_num_threads).result() == 1
        other.submit(second.__exit__).result()
        assert mkl.limit == other.submit(mkl.get_num_threads).result() == 2
