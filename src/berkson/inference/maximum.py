"""The unpenalised estimate: maximum likelihood, its limit under separation, or Firth's."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.penalty import Penalty
from berkson.engine.solution import Outcome, Solution
from berkson.engine.solvers.choice import solve
from berkson.errors import ConvergenceError, InputError
from berkson.inference.ascent import maximise
from berkson.inference.basis import Basis, Rows, design_gram
from berkson.inference.likelihood import Likelihood, Points
from berkson.inference.records import Separation
from berkson.inference.separation import (
    Cone,
    describe,
    estimable_columns,
    find_cone,
    separation_basis,
)
from berkson.inference.steering import Steering

# Margins along the separating direction are 1 or more, and exp(-800) is 0 in float64.
FAR = 800.0


@dataclass(frozen=True, eq=False)
class Maximum:
    likelihood: Likelihood
    top: Points  # a batch of one
    iterations: int
    cone: Cone | None = None

    @property
    def theta(self) -> Array:
        result: Array = self.top.theta[0]
        return result

    @property
    def loglik(self) -> float:
        return float(self.top.loglik[0])

    @property
    def penalised_loglik(self) -> float | None:
        """In the columns' own units, as logistf reports it."""
        if not self.likelihood.firth:
            return None
        # Whitening multiplied the information's determinant by a constant.
        scales = np.diagonal(self.basis.transform[self.basis.columns])
        return float(self.top.value[0] - len(self.basis.classes) * np.log(scales).sum())

    @property
    def basis(self) -> Basis:
        return self.likelihood.basis

    @property
    def method(self) -> str:
        return "firth" if self.likelihood.firth else "ml"

    @cached_property
    def information(self) -> Array:
        result: Array = self.likelihood.information_at(self.top)[0]
        return result

    @cached_property
    def separation(self) -> Separation | None:
        if self.cone is None:
            return None
        finite_part = None if self.likelihood.firth else self.finite_part
        return replace(describe(self.cone), finite_part=finite_part)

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
        plain = Likelihood(self.basis)
        start = replace(plain.at(self.top.theta), information=self.top.information)
        top, _ = maximise(plain, start, free)
        refitted = self.finite_part.copy()
        refitted[:, 0] += self.basis.to_centred(top.theta - self.theta)[0, :, 0]
        return refitted


def find_maximum(
    data: Dataset, method: str, baseline: int = 0, start: Array | None = None
) -> Maximum:
    """`method` is "ml", "firth", or "auto" for Firth's estimate only under separation."""
    if not data.intercept and not np.diagonal(design_gram(data))[1:].any():
        raise InputError(
            "Every column is 0 and the formula has no intercept: nothing can be fitted."
        )
    solution = solve_holding(data, baseline, start=start)
    columns = estimable_columns(data, solution)
    converged, cone = solution.outcome is Outcome.CONVERGED, None
    if not converged:
        basis = separation_basis(data, columns, baseline, solution.centred)
        theta = basis.from_centred(solution.centred)
        cone = find_cone(basis, theta, solution.loss)
    if cone is None:
        assert solution.hessian is not None
        hessian = solution.hessian.reshape(2 * solution.coef.shape)
        basis = Basis(data, columns, baseline, np.einsum("kikj->ij", hessian))
        theta = basis.from_centred(solution.centred)
        if converged and method != "firth" and not basis.ill_conditioned:
            free = hessian[basis.classes][:, :, basis.classes].reshape(2 * basis.lift.shape[:1])
            information = basis.lift.T @ free @ basis.lift
            loglik = np.array([-solution.loss])
            top = Points(theta[None], loglik, loglik, np.zeros((1, basis.size)), information[None])
            return Maximum(Likelihood(basis), top, solution.iterations)
    firth = method == "firth" or (method == "auto" and cone is not None)
    likelihood = Likelihood(basis, firth, None if firth else cone)
    if cone is None:
        point = likelihood.at(theta[None])
    else:
        point = likelihood.start_near(theta - cone.span @ (cone.span.T @ theta))
    maximum = _climb(likelihood, point, cone)
    if not (firth or converged):
        _check_settled(maximum)
    return replace(maximum, iterations=solution.iterations + maximum.iterations)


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


def loss_at(data: Dataset, coef: Array) -> float:
    centred = data.to_centred(coef)
    losses = data.map(lambda c: c.loss.value_and_residuals(c.scores(centred), c.y, c.weights)[0])
    return float(sum(losses))


def _climb(likelihood: Likelihood, point: Points, cone: Cone | None) -> Maximum:
    basis, steps = likelihood.basis, 0
    steering = Steering(likelihood, point) if Steering.suits(likelihood) else None
    if likelihood.limit is None:
        # Near separation all the information is in a thin slice of the rows, which need their
        # own whitening before the last digits can be had.
        point, steps = maximise(likelihood, point, within=0.3, steering=steering)
        basis = basis.fitted_to(likelihood.information_at(point)[0])
        if basis is not likelihood.basis:
            theta = basis.from_centred(likelihood.basis.to_centred(point.theta)[0])
            likelihood = replace(likelihood, basis=basis)
            point, steering = likelihood.at(theta[None]), None
    top, last_steps = maximise(likelihood, point, steering=steering)
    return Maximum(likelihood, top, steps + last_steps, cone)


def _check_settled(maximum: Maximum) -> None:
    """A Newton step that moves no score by as much as 1 proves that the maximum exists."""
    basis = maximum.basis
    step = np.linalg.solve(maximum.information, maximum.top.gradient[0])[None]

    def movement(rows: Rows) -> float:
        # Rows that are certain to the last digit add nothing, and the rest settle the matter.
        uncertain = maximum.likelihood.fitted(rows, maximum.top.theta).moments()[1].any(axis=(0, 1))
        return float(np.abs(basis.scores(rows, step) * uncertain).max())

    if max(basis.map(movement)) > 0.5:
        raise ConvergenceError(
            "The data are within rounding of being separated, so no maximum-likelihood estimate "
            "can be trusted. Pass method='firth' or penalty='ridge'."
        )
