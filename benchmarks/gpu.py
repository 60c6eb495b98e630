"""The GPU check: the device tests, then timings against scikit-learn and a PyTorch L-BFGS loop.

python -m benchmarks.gpu                      # needs a CUDA build of PyTorch, and pytest
python -m benchmarks.gpu --device cpu --scales 0.01    # only shows that this script works
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.objective import penalised_loss
from benchmarks.workload import PEER_GAP

Fit = Callable[[Any, Any, float], tuple[Any, Any]]  # (X, y, tol) -> coef, intercept
TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)
MOST_ITERATIONS = 5000


def berkson_fit(X: Any, y: Any, tol: float) -> tuple[Any, Any]:
    from berkson import LogisticRegression

    model = LogisticRegression(tol=tol).fit(X, y)
    return model.coef_, model.intercept_


def sklearn_fit(X: Any, y: Any, tol: float) -> tuple[Any, Any]:
    from sklearn import config_context
    from sklearn.linear_model import LogisticRegression

    with config_context(array_api_dispatch=True):
        model = LogisticRegression(tol=tol, max_iter=MOST_ITERATIONS).fit(X, y)
    return model.coef_.cpu(), model.intercept_.cpu()


def torch_fit(X: Any, y: Any, tol: float) -> tuple[Any, Any]:
    import torch
    from torch.nn import functional

    n_scores = 1 if int(y.max()) == 1 else int(y.max()) + 1
    coef = X.new_zeros((n_scores, X.shape[1]), requires_grad=True)
    intercept = X.new_zeros(n_scores, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [coef, intercept],
        max_iter=MOST_ITERATIONS,
        tolerance_grad=tol,
        tolerance_change=0,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def objective() -> Any:
        optimiser.zero_grad()
        scores = functional.linear(X, coef, intercept)
        if n_scores == 1:
            loss = functional.binary_cross_entropy_with_logits(scores[:, 0], y.to(X.dtype))
        else:
            loss = functional.cross_entropy(scores, y)
        value = loss + coef.square().sum() / (2 * len(y))
        value.backward()
        return value

    optimiser.step(objective)
    return coef.detach().cpu(), intercept.detach().cpu()


def seconds(fit: Fit, *arguments: Any) -> float:
    """Each fit ends by copying its answer to the host, which waits for the GPU."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        fit(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(title: str, rows: data.Data, device: str) -> None:
    import torch

    X, y = (torch.tensor(np.asarray(part), device=device) for part in rows)

    def objective(fit: Fit, tol: float) -> float:
        coef, intercept = (np.array(part.tolist()) for part in fit(X, y.long(), tol))
        return penalised_loss(rows, coef, intercept, l1=0, l2=1)

    optimum = objective(berkson_fit, 1e-13)
    gap, ours = objective(berkson_fit, 1e-9) / optimum - 1, seconds(berkson_fit, X, y.long(), 1e-9)
    print(f"{title}: Berkson {ours:.3g} s, gap {gap:.0e}", flush=True)
    for name, fit in {"scikit-learn": sklearn_fit, "PyTorch L-BFGS": torch_fit}.items():
        for tol in TOLERANCES:
            if (gap := objective(fit, tol) / optimum - 1) <= PEER_GAP:
                break
        theirs = seconds(fit, X, y.long(), tol)
        print(f"  {name} {theirs:.3g} s, gap {gap:.0e}: {theirs / ours:.1f}x", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scales", type=float, nargs="+", default=[1, 10], help="times the rows")
    options = parser.parse_args()
    tests = Path(__file__).parents[1] / "tests" / "estimators" / "test_devices.py"
    if failed := subprocess.run([sys.executable, "-m", "pytest", "-q", tests]).returncode:
        return failed
    os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn's array API solver insists
    for scale in options.scales:
        compare(f"tall x {scale:g}", data.simulate(int(1_000_000 * scale), 100), options.device)
        X, y = data.fashion()
        rows = np.arange(int(len(y) * scale)) % len(y)
        compare(f"fashion x {scale:g}", (X[rows], y[rows]), options.device)
    return 0


if __name__ == "__main__":
    sys.exit(main())
