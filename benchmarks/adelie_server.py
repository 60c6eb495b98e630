"""Runs in adelie's own environment, under the protocol of `external.served_call`."""

import sys
import time

import adelie
import numpy as np
from scipy import sparse

with np.load("problem.npz") as problem:
    y, lambdas, tol, n_threads = (problem[key] for key in ("y", "lambdas", "tol", "n_threads"))
    X = np.asfortranarray(problem["X"]) if "X" in problem else sparse.load_npz("X.npz").tocsc()
wrap = adelie.matrix.sparse if sparse.issparse(X) else adelie.matrix.dense


def fit(lambdas):
    return adelie.grpnet(
        wrap(X, n_threads=int(n_threads)),
        adelie.glm.binomial(y),
        lmda_path=lambdas,
        tol=float(tol),
        irls_tol=float(tol),
        max_iters=10**8,
        n_threads=int(n_threads),
        early_exit=False,
        progress_bar=False,
    )


fit(lambdas[:3])  # warms up
print("ready", flush=True)
for _ in sys.stdin:
    start = time.perf_counter()
    state = fit(lambdas)
    seconds = time.perf_counter() - start
    entries = sparse.hstack([sparse.coo_matrix(state.intercepts[:, None]), state.betas]).tocoo()
    np.concatenate([[seconds], entries.row, entries.col, entries.data]).tofile("reply")
    print("ready", flush=True)
