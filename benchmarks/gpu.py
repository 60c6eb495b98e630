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
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.objective import penalised_loss
from benchmarks.workload import PEER_GAP

Fit = Callable[[Any, Any, float], tuple[Any, Any]]  # (X, y, tol) -> coef, intercept
TOLERANCES = (1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7, 3e-8, 1e-8)
MOST_ITERATIONS = 10_000
SLOW = 2.0  # seconds; a slower fit is timed once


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


def timed(fit: Fit, *arguments: Any) -> tuple[float, Any]:
    """Each fit ends by copying its answer to the host, which waits for the GPU."""
    start = time.perf_counter()
    answer = fit(*arguments)
    return time.perf_counter() - start, answer


def measure(fit: Fit, rows: Any, tolerances: Sequence[float], gap_of: Any) -> dict[str, float]:
    """The time at the first of `tolerances` that is accurate."""
    for tol in tolerances:
        seconds, answer = timed(fit, *rows, tol)
        if (gap := gap_of(answer)) <= PEER_GAP:
            break
    if seconds < SLOW:
        seconds = statistics.median(timed(fit, *rows, tol)[0] for _ in range(5))
    return {"seconds": seconds, "gap": gap}


def compare(rows: data.Data, device: str) -> dict[str, Any]:
    import torch

    X, y = torch.tensor(np.asarray(rows[0]), device=device), torch.tensor(rows[1], device=device)

    def objective(answer: Any) -> float:
        return penalised_loss(rows, *(np.array(part.tolist()) for part in answer), l1=0, l2=1)

    optimum = objective(berkson_fit(X, y, 1e-13))
    contenders = {
        "Berkson": (berkson_fit, [1e-9]),
        "scikit-learn": (sklearn_fit, TOLERANCES),
        "PyTorch": (torch_fit, TOLERANCES),
    }
    return {
        name: measure(fit, (X, y), tolerances, lambda answer: objective(answer) / optimum - 1)
        for name, (fit, tolerances) in contenders.items()
    }


def table_row(title: str, sides: dict[str, Any]) -> str:
    ours, *peers = (side["seconds"] for side in sides.values())
    times = [f"{seconds:.3g} s" for seconds in (ours, *peers)]
    gaps = ", ".join(f"{side['gap']:.0e}" for side in sides.values())
    return f"| {' | '.join([title, *times, f'**{min(peers) / ours:.1f}x**', gaps])} |"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scales", type=float, nargs="+", default=[1, 10], help="times the rows")
    options = parser.parse_args()
    tests = Path(__file__).parents[1] / "tests" / "estimators" / "test_devices.py"
    if failed := subprocess.run([sys.executable, "-m", "pytest", "-q", tests]).returncode:
        return failed
    os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn's array API solver insists
    X, y = data.fashion()
    print("| Data | Berkson | scikit-learn | PyTorch L-BFGS | Ratio | Gaps |")
    for scale in options.scales:
        tall = data.simulate(int(1_000_000 * scale), 100)
        repeated = np.arange(int(len(y) * scale)) % len(y)
        for name, rows in {"tall": tall, "fashion": (X[repeated], y[repeated])}.items():
            title = f"{name}, {len(rows[1]):,} x {rows[0].shape[1]}"
            print(table_row(title, compare(rows, options.device)), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
