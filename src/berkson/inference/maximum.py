"""The unpenalised estimate: maximum likelihood, its limit under separation, or Firth's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.penalty import Penalty
from berkson.engine.solution import Outcome, Solution
from berkson.engine.solvers.choice import solve
from berkson.errors import ConvergenceError
from berkson.inference.ascent import maximise
from berkson.inference.basis import Basis, design_gram
from berkson.inference.likelihood import Likelihood
from berkson.inference.records import Separation
from berkson.inference.separation import Cone, describe, estimable_columns, find_cone

# Margins along the separating direction are 1 or more, and exp(-800) is 0 in float64.
FAR = 800.0


@dataclass(frozen=True, eq=False)
class Maximum:
    likelihood: Likelihood
    theta: Array
    loglik: float
    penalised_loglik: float | None  # in the columns' own units, as logistf reports it
    iterations: int
    cone: Cone | None = None
    known_information: Array | None = None

    @property
    def basis(self) -> Basis:
        return self.likelihood.basis

    @property
    def method(self) -> str:
        return "firth" if self.likelihood.firth else "ml"

    @cached_property
    def information(self) -> Array:
        if self.known_information is not None:
            return self.known_information
        result: Array = self.likelihood.information(self.theta[None])[0]
        return result

    @cached_property
    def separation(self) -> Separation | None:
        return None if self.cone is None else describe(self.basis, self.cone)

    @cached_property
    def finite_part(self) -> Array:
        result: Array = self.basis.to_original(self.theta[None])[0]
        return result

    @cached_property
    def estimates(self) -> Array:
        """(K, 1 + p), NaN where aliased and, in the limit, infinite or NaN where separated."""
        estimates = self.finite_part.copy()
        estimates[:, 1:][:, ~self.basis.columns[1:]] = np.nan
        if self.separation is not None and not self.likelihood.firth:
            infinite = self.separation.signs != 0
            estimates[infinite] = self.separation.signs[infinite] * np.inf
        return estimates

    @cached_property
    def scoring_coef(self) -> Array:
        """The finite coefficients that predictions use."""
        if self.likelihood.firth:
            return self._with_refitted_intercept()
        if self.separation is None:
            return self.finite_part
        return self.finite_part + FAR * self.separation.direction

    def _with_refitted_intercept(self) -> Array:
        """FLIC (Puhr and others, 2017): the predicted events then add up to those seen."""
        data = self.basis.data
        if not data.intercept:
            return self.finite_part
        only_intercept = np.arange(self.basis.width) == 0
        free = np.eye(self.basis.size)[:, np.tile(only_intercept, len(self.basis.classes))]
        top, _ = maximise(Likelihood(self.basis), self.theta, free)
        refitted = self.finite_part.copy()
        refitted[:, 0] += self.basis.to_centred(top.theta - self.theta)[0, :, 0]
        return refitted


def find_maximum(
    data: Dataset, method: str, baseline: int = 0, start: Array | None = None
) -> Maximum:
    """`method` is "ml", "firth", or "auto" for Firth's estimate only under separation."""
    solution = solve_holding(data, baseline, start=start)
    columns = estimable_columns(data, solution)
    if solution.outcome is Outcome.CONVERGED:
        assert solution.hessian is not None
        hessian = solution.hessian.reshape(2 * solution.coef.shape)
        basis = Basis(data, columns, baseline, np.einsum("kikj->ij", hessian))
        theta, cone = basis.from_centred(solution.centred), None
        if method != "firth" and not basis.ill_conditioned:
            free = hessian[basis.classes][:, :, basis.classes].reshape(2 * basis.lift.shape[:1])
            information = basis.lift.T @ free @ basis.lift
            steps = solution.iterations
            return Maximum(Likelihood(basis), theta, -solution.loss, None, steps, None, information)
    else:
        basis = Basis(data, columns, baseline, design_gram(data))
        theta = basis.from_centred(solution.centred)
        cone = find_cone(basis, theta, solution.loss)
    if cone is not None:
        theta = theta - cone.span @ (cone.span.T @ theta)
    if method == "firth" or (method == "auto" and cone is not None):
        return _firth(basis, theta, cone)
    likelihood = Likelihood(basis, limit=cone)
    top, steps = maximise(likelihood, theta)
    if cone is None and solution.outcome is not Outcome.CONVERGED:
        _check_settled(likelihood, top.theta, top.gradient)
    loglik = float(top.value[0])
    return Maximum(likelihood, top.theta[0], loglik, None, solution.iterations + steps, cone)


def solve_holding(
    data: Dataset, baseline: int, held: Array | None = None, start: Array | None = None
) -> Solution:
    """The engine's unpenalised fit, with the baseline class and `held` kept at `start` or 0."""
    fixed = np.zeros((data.n_scores, data.n_columns), dtype=bool)
    if held is not None:
        fixed |= held
    if data.n_scores > 1:
        fixed[baseline] = True
    return solve(data, Penalty(), start=start, fixed=fixed if fixed.any() else None, exact=True)


def _firth(basis: Basis, near: Array, cone: Cone | None) -> Maximum:
    likelihood = Likelihood(basis, firth=True)
    top, steps = maximise(likelihood, likelihood.better_of(near, np.zeros_like(near)))
    # Whitening multiplied the information's determinant by a constant.
    scaling = len(basis.classes) * np.sum(np.log(np.diagonal(basis.transform[basis.columns])))
    penalised = float(top.value[0] - scaling)
    return Maximum(likelihood, top.theta[0], float(top.loglik[0]), penalised, steps, cone)


def _check_settled(likelihood: Likelihood, theta: Array, gradient: Array) -> None:
    """A Newton step that moves no score by as much as 1 proves that the maximum exists."""
    basis = likelihood.basis
    step = np.linalg.solve(likelihood.information(theta)[0], gradient[0])[None]
    if max(basis.map(lambda rows: float(np.abs(basis.scores(rows, step)).max()))) > 0.5:
        raise ConvergenceError(
            "The data are within rounding of being separated, so no maximum-likelihood estimate "
            "can be trusted. Pass method='firth' or penalty='ridge'."
        )
