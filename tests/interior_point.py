"""An independent solver: Newton's method on a logarithmic barrier, from zero, with direct solves.

It is given the design in a well-conditioned form `B`, and the map `to_slopes` from that form's
coefficients to the ones that the penalty sees. So it never meets the nearly equal columns.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import splu
from scipy.special import log_softmax


def least_objective(B, to_slopes, y, l1=0.0, l2=0.0, bound=np.inf, weights=None):
    """With an intercept, and with every slope between -`bound` and `bound`."""
    n_classes, weights = y.max() + 1, np.ones(len(y)) if weights is None else weights
    A = sparse.hstack([sparse.csr_array(B), np.ones((len(y), 1))], format="csr")
    A = A.toarray() if A.nnz > 0.2 * np.prod(A.shape) else A
    first = int(n_classes == 2)  # with two classes, the first one's score is 0
    count, seen = n_classes - first, np.eye(n_classes)[y]
    V = sparse.hstack([to_slopes, np.zeros((to_slopes.shape[0], 1))])
    V = sparse.kron(V, np.eye(count), format="csr")

    def loss(theta):
        scores = A @ theta.reshape(-1, count)
        logs = log_softmax(np.column_stack([np.zeros((len(y), first)), scores]), axis=1)
        return -weights @ (logs * seen).sum(axis=1), np.exp(logs)

    def barrier(theta, mu):
        b = V @ theta
        root = np.hypot(mu, l1 * b)
        value = root - mu - mu * np.log((mu + root) / (2 * mu)) + l2 / 2 * b**2
        slope, curve = l1**2 * b / (mu + root) + l2 * b, mu * l1**2 / (root * (mu + root)) + l2
        if np.isfinite(bound):
            if np.abs(b).max() >= bound:
                return np.inf, None, None
            value -= mu * np.log1p(-((b / bound) ** 2))
            slope += mu / (bound - b) - mu / (bound + b)
            curve += mu / (bound - b) ** 2 + mu / (bound + b) ** 2
        return value.sum(), slope, curve

    def newton_step(chance, gradient, curve):
        hessian = V.T @ sparse.diags_array(curve) @ V
        for k, m in np.ndindex(count, count):
            between = weights * chance[:, first + k] * ((k == m) - chance[:, first + m])
            place = sparse.coo_array(([1.0], ([k], [m])), (count, count))
            hessian += sparse.kron(A.T @ (A * between[:, None]), place, format="csr")
        scale = sparse.diags_array((hessian.diagonal() + 1e-300) ** -0.5)
        unit = scale @ hessian @ scale + 1e-14 * sparse.eye_array(len(gradient))
        if len(gradient) < 700:
            return -scale @ lu_solve(lu_factor(unit.toarray()), scale @ gradient)
        return -scale @ splu(unit.tocsc(), "NATURAL", 0.0).solve(scale @ gradient)

    theta = np.zeros(V.shape[1])
    last = 1e-11 * len(y) / len(theta)
    for mu in np.geomspace(1.0, last, 9) if l1 or np.isfinite(bound) else [last]:
        for _ in range(60):
            (value, chance), (extra, slope, curve) = loss(theta), barrier(theta, mu)
            gradient = (A.T @ ((chance - seen)[:, first:] * weights[:, None])).ravel() + V.T @ slope
            step = newton_step(chance, gradient, curve)
            if -gradient @ step < max(mu, 1e-13 * value):
                break
            for _ in range(60):
                if loss(theta + step)[0] + barrier(theta + step, mu)[0] < value + extra + 0.1 * (
                    gradient @ step
                ):
                    break
                step /= 2
            else:
                break
            theta = theta + step
    slopes = V @ theta
    return loss(theta)[0] + np.sum(l1 * np.abs(slopes) + l2 / 2 * slopes**2)
