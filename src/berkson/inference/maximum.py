"""The unpenalised estimate: maximum likelihood, its limit under separation, or Firth's."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from berkson.engine.aliasing import weighted_gram
from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.objective import Objective
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solution import Solution, Status
from berkson.engine.solvers.choice import solve
from berkson.engine.solvers.ordinal import hessian_at
from berkson.engine.solvers.starts import null_model
from berkson.engine.thresholds import ThresholdHessian
from berkson.errors import ConvergenceError, InputError
from berkson.inference.ascent import HigherPeak, climb
from berkson.inference.basis import Basis, Rows, design_gram
from berkson.inference.likelihood import Likelihood, Points
from berkson.inference.ordinal_basis import OrdinalBasis
from berkson.inference.records import Separation
from berkson.inference.separation import (
    Cone,
    describe,
    edges_of,
    estimable_columns,
    find_cone,
    has_far_rows,
    separation_basis,
)

# Margins along the separating direction are 1 or more, and exp(-800) is 0 in float64.
FAR = 800.0
_WIDE_OFFSET = 1000.0
_FEW_PRODUCTS = 300_000  # rows times columns squared, up to which Python's overhead rules
_SKEWED = 1e5  # a condition number at which the information needs its own whitening
_FINISHED = (Status.CONVERGED, Status.SEPARATED)


@dataclass(frozen=True, eq=False)
class Maximum:
    likelihood: Likelihood
    top: Points  # a batch of one
    iterations: int
    cone: Cone | None = None
    on_plateau: bool = False  # in some direction the likelihood is flat to the last digit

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
        if self.likelihood.firth:
            return describe(self.cone)
        return replace(describe(self.cone), finite_part=self.finite_part, edges=edges_of(self.cone))

    @cached_property
    def finite_part(self) -> Array:
        result: Array = self.basis.to_original(self.theta[None])[0]
        return result

    @cached_property
    def estimates(self) -> Array:
        """NaN where aliased and, in the limit, infinite or NaN where separated."""
        estimates = self.finite_part.copy()
        estimates[:, 1 + np.flatnonzero(~self.basis.columns[1:])] = np.nan
        if not self.likelihood.firth and self.separation is not None:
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

    def moved_to(self, peak: HigherPeak) -> "Maximum":
        # Whitened afresh: a far-out row that is certain at one peak may dominate at the other.
        old, centred = self.basis, self.basis.to_centred(peak.theta[None])[0]
        basis = _basis_of(old.data, old.columns, old.baseline, centred, _hessian(old.data, centred))
        likelihood = replace(self.likelihood, basis=basis)
        higher = _climb(likelihood, likelihood.at(basis.from_centred(centred)[None]), self.cone)
        return replace(higher, iterations=self.iterations + higher.iterations)

    def _with_refitted_intercept(self) -> Array:
        """FLIC: under the logit, the predicted events then add up to those seen."""
        data = self.basis.data
        if not data.intercept:
            return self.finite_part
        free = np.eye(self.basis.size)[:, :: self.basis.width]
        plain = Likelihood(self.basis)
        start = plain.at(self.top.theta)
        start.information = self.top.information
        top, _ = climb(plain, start, free)
        refitted = self.finite_part.copy()
        refitted[:, 0] += self.basis.to_centred(top.theta - self.theta)[0, :, 0]
        return refitted


def find_maximum(
    data: Dataset, method: str, baseline: int = 0, start: Array | None = None
) -> Maximum:
    """`method` is "ml", "firth", or "auto" for Firth's estimate, if any, under separation."""
    if not data.intercept and not np.diagonal(design_gram(data))[1:].any():
        raise InputError(
            "Every column is 0 and the formula has no intercept: nothing can be fitted."
        )
    if method == "firth" and (found := _small_firth(data)):
        return found
    solution = solve_holding(data, baseline, start=start)
    columns = estimable_columns(data, solution)
    converged, cone = solution.status is Status.CONVERGED, None
    if not converged:
        basis = separation_basis(data, columns, baseline, solution.centred)
        theta = basis.from_centred(solution.centred)
        cone = find_cone(basis, theta, solution.loss)
    if cone is None:
        assert solution.hessian is not None
        basis = _basis_of(data, columns, baseline, solution.centred, solution.hessian)
        theta = basis.from_centred(solution.centred)
        if converged and method != "firth" and not basis.ill_conditioned:
            loglik, information = np.array([-solution.loss]), _whitened(basis, solution.hessian)
            top = Points(theta[None], loglik, loglik, np.zeros((1, basis.size)), information)
            return Maximum(Likelihood(basis), top, solution.iterations)
    firth = method == "firth" or (method == "auto" and cone is not None and data.family.has_firth)
    likelihood = Likelihood(basis, firth, None if firth else cone)
    if cone is None:
        point = likelihood.at(theta[None])
    else:
        point = likelihood.start_near(theta - cone.span @ (cone.span.T @ theta))
    maximum = _climb(likelihood, point, cone)
    if not (firth or converged or _is_settled(maximum)):
        if has_far_rows(data, solution.centred):
            raise ConvergenceError(
                "Some values lie so far from the rest of their column that the data are within "
                "rounding of being separated. If they stand for missing values, impute them or "
                "drop those rows. Otherwise transform the column, or pass penalty='ridge'."
            )
        # Firth's penalty would have a narrow peak at each end of the plateau, and so look precise.
        maximum = replace(maximum, on_plateau=True)
    return replace(maximum, iterations=solution.iterations + maximum.iterations)


def _small_firth(data: Dataset) -> Maximum | None:
    """Firth's estimate without the plain maximum first, if nothing is aliased or separated."""
    is_small = data.n_rows * max(data.n_columns, 5) ** 2 <= _FEW_PRODUCTS and data.in_memory
    if not (is_small and data.family.is_logit and data.intercept) or data.has_offset:
        return None
    with np.errstate(all="ignore"):
        gram = data.map_sum(weighted_gram)
        basis = Basis(data, np.ones(data.n_columns, bool), 0, gram)
        likelihood = Likelihood(basis, firth=True)
        point = likelihood.at(basis.from_centred(null_model(data))[None])
    if basis.ill_conditioned or not (np.isfinite(point.value[0]) and min(gram.diagonal()) > 1e-200):
        return None
    point, steps = climb(likelihood, point, within=0.3)
    assert point.information is not None and point.inverse is not None
    step = Likelihood(basis).at(point.theta).gradient.dot(point.inverse[0])
    exists = max(basis.map(lambda rows: np.abs(rows.times(step)).max())) <= 0.5  # see `_is_settled`
    if not exists or np.trace(point.information[0]) * np.trace(point.inverse[0]) > _SKEWED:
        return None
    top, last_steps = climb(likelihood, point)
    return Maximum(likelihood, top, steps + last_steps)


def recall_maximum(data: Dataset, method: str, baseline: int, estimates: Array) -> Maximum:
    """The maximum whose finite `estimates` an earlier fit to `data` found. It has no cone."""
    columns = ~np.isnan(estimates[0, : data.n_columns])
    columns[0] = data.intercept
    centred = data.to_centred(np.nan_to_num(estimates))
    hessian = _hessian(data, centred)
    basis = _basis_of(data, columns, baseline, centred, hessian)
    likelihood = Likelihood(basis, method == "firth")
    point = likelihood.at(basis.from_centred(centred)[None])
    # The climb only restores digits that were lost in the columns' own units.
    if basis.ill_conditioned:
        return _climb(likelihood, point, None)
    point = replace(point, information=_whitened(basis, hessian))
    return Maximum(likelihood, climb(likelihood, point)[0], 0)


def solve_holding(
    data: Dataset, baseline: int, held: Array | None = None, start: Array | None = None
) -> Solution:
    """The engine's unpenalised fit, with the baseline class and `held` kept at `start` or 0."""
    fixed = np.zeros((data.n_scores, data.n_columns), dtype=bool)
    if held is not None:
        fixed |= held
    if data.n_scores > 1:
        fixed[baseline] = True
    attempt = partial(solve, data, SlopePenalty(), fixed=fixed if fixed.any() else None, exact=True)
    solution = attempt(start=start)
    if solution.status in _FINISHED or not data.has_offset:
        return solution
    ends = np.concatenate(data.map(_offset_range))
    if (span := np.ptp(ends)) < _WIDE_OFFSET:
        return solution
    # The usual start cancels the mean offset, which a few vast ones put far from every row.
    solution = attempt(start=_without_offset(data, fixed, start))
    if solution.status not in _FINISHED:
        raise ConvergenceError(
            f"The offset spans {span:,.0f} units of log odds, so nearly every row is certain and "
            "the fit stalled. If it is a size or an exposure, give its logarithm."
        )
    return solution


def _without_offset(data: Dataset, fixed: Array, start: Array | None) -> Array:
    coef = data.family.start(np.ones(data.family.n_classes), data.n_columns)
    coef[:, : data.n_columns][fixed] = 0.0 if start is None else start[:, : data.n_columns][fixed]
    return coef


def _offset_range(chunk: Chunk) -> Array:
    assert chunk.offset is not None
    return np.array([chunk.offset.min(initial=0.0), chunk.offset.max(initial=0.0)])


def loss_at(data: Dataset, coef: Array) -> float:
    centred = data.to_centred(coef)
    losses = data.map(lambda c: c.family.value_and_residuals(c.scores(centred), c.y, c.weights)[0])
    return float(sum(losses))


def _hessian(data: Dataset, centred: Array) -> Array | ThresholdHessian:
    if data.family.n_thresholds:
        return hessian_at(data, centred)
    hessian = Objective(data, np.zeros(data.n_columns)).loss_hessian(centred)
    data.forget()
    return hessian


def _basis_of(
    data: Dataset, columns: Array, baseline: int, centred: Array, hessian: Array | ThresholdHessian
) -> Basis:
    if isinstance(hessian, ThresholdHessian):
        return OrdinalBasis(data, columns, centred, hessian, hessian.schur)
    by_class = hessian.reshape(2 * (data.n_scores, data.n_columns))
    return Basis(data, columns, baseline, np.einsum("kikj->ij", by_class))


def _whitened(basis: Basis, hessian: Array | ThresholdHessian) -> Array | None:
    """The information, as a batch of one, if the engine's Hessian is that."""
    if not basis.data.family.information_is_hessian:
        return None
    if isinstance(hessian, ThresholdHessian):
        assert isinstance(basis, OrdinalBasis)
        return basis.information()[None]
    by_class = hessian.reshape(2 * (basis.data.n_scores, basis.data.n_columns))
    free = by_class[basis.classes][:, :, basis.classes].reshape(2 * basis.lift.shape[:1])
    return np.asarray(basis.lift.T @ free @ basis.lift)[None]


def _climb(likelihood: Likelihood, point: Points, cone: Cone | None) -> Maximum:
    first_steps = 0
    if likelihood.limit is None:
        # Near separation all the information is in a thin slice of the rows, which need their
        # own whitening before the last digits can be had.
        point, first_steps = climb(likelihood, point, within=0.3)
        basis = likelihood.basis.fitted_to(likelihood.information_at(point)[0])
        if basis is not likelihood.basis:
            theta = basis.from_centred(likelihood.basis.to_centred(point.theta)[0])
            likelihood = replace(likelihood, basis=basis)
            point = likelihood.at(theta[None])
    top, steps = climb(likelihood, point)
    return Maximum(likelihood, top, first_steps + steps, cone)


def _is_settled(maximum: Maximum) -> bool:
    """A Newton step that moves no log odds by as much as 1 proves that the maximum exists."""
    basis = maximum.basis
    step = np.linalg.solve(maximum.information, maximum.top.gradient[0])[None]

    def movement(rows: Rows) -> float:
        # Rows that are certain to the last digit add nothing, and the rest settle the matter.
        terms, stretch = (
            maximum.likelihood.terms(rows, maximum.top.theta),
            basis.data.family.link.stretch,
        )
        moves = stretch(terms.scores + basis.scores(rows, step)) - stretch(terms.scores)
        return float(np.abs(moves * terms.information.any(axis=(0, 1))).max())

    return max(basis.map(movement)) <= 0.5
