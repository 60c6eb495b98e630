"""The likelihood-ratio test of each coefficient, which is the one that its profile inverts."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.solution import Status
from berkson.inference.ascent import constrained_falls
from berkson.inference.maximum import Maximum, loss_at, solve_holding


def coefficient_falls(maximum: Maximum) -> Array:
    """How far the log-likelihood falls with each at 0, shaped like the estimates. Not Firth's."""
    basis, data = maximum.basis, maximum.basis.data
    falls = np.full(maximum.estimates.shape, np.nan)
    wanted = basis.estimated & (np.arange(maximum.estimates.shape[1]) < data.n_columns)
    if maximum.likelihood.limit is None and basis.is_complete:
        functions = basis.to_original(np.eye(basis.size))[:, wanted].T
        falls[wanted] = constrained_falls(maximum.likelihood, maximum.top, list(functions[:, None]))
    for row, column in np.argwhere(wanted & np.isnan(falls)).tolist():
        held = np.zeros((len(falls), data.n_columns), dtype=bool)
        held[row, column] = True
        if not data.intercept and held[:, 1:].all():  # nothing is left to fit
            falls[row, column] = maximum.loglik + loss_at(data, np.zeros(held.shape))
            continue
        refit = solve_holding(data if column else data.uncentred(), basis.baseline, held)
        if refit.status in (Status.CONVERGED, Status.SEPARATED):
            falls[row, column] = maximum.loglik + refit.loss
    return falls
