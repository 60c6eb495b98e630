"""The one place where a step rule is chosen, from the costs that shape and density imply."""

from berkson.engine.cholesky import cholesky_cost
from berkson.engine.objective import Objective
from berkson.engine.solvers import costs
from berkson.engine.solvers.driver import StepRule
from berkson.engine.solvers.escalation import Escalating
from berkson.engine.solvers.newton import Newton
from berkson.engine.solvers.newton_cg import NewtonCG
from berkson.engine.solvers.preconditioners import ClassBlocks, Diagonal
from berkson.engine.tiers import COORDINATES


def smooth_rule(objective: Objective, unpenalised: bool, exact: bool) -> StepRule:
    data, one_pass = objective.data, objective.pass_cost
    if exact or costs.hessian(objective) < max(costs.HESSIAN_AT_ONCE * one_pass, costs.NEGLIGIBLE):
        return Newton(objective)
    blocks = ClassBlocks(objective)
    affordable = max(costs.BLOCKS_AT_ONCE, 20 * costs.NEGLIGIBLE / one_pass)
    if unpenalised:
        affordable = costs.BLOCKS_UNPENALISED
    elif data.n_scores == 1 and data.in_memory and not data.cost.is_sparse:
        affordable = costs.BLOCKS_FEW_ROWS

    def factored() -> StepRule:
        return Newton(objective) if data.n_scores == 1 else NewtonCG(objective, blocks)

    unfactored = NewtonCG(objective, Diagonal(objective))
    if data.n_columns > costs.LARGEST_FACTOR or (unpenalised and data.n_columns > data.n_rows):
        return unfactored
    if blocks.price > affordable:
        return Escalating(objective, unfactored, factored, blocks.price)
    return factored()


def proximal_rule(objective: Objective, support: int, suits_coordinates: bool) -> StepRule:
    """For an L1 penalty or bounds, with about `support` columns in the model."""
    from berkson.engine.solvers.classwise import ClasswiseNewtonCG
    from berkson.engine.solvers.coordinates import CoordinateNewton
    from berkson.engine.solvers.proximal import OrthantNewtonCG, ProximalNewton

    data, one_pass = objective.data, objective.pass_cost
    size, is_sparse = data.n_scores * data.n_columns, data.cost.is_sparse
    columns = min(data.n_columns, max(2 * support, data.n_columns // (2 if is_sparse else 4)))
    # A ridge part lets in more coefficients. Updating their factor costs several factorisations.
    free = min(size, max(2 * support if objective.l2.any() else support, size // 4))
    price = costs.hessian(objective, 1.0, columns) + 5 * cholesky_cost(free)
    affordable = (costs.ACTIVE_SET_SPARSE if is_sparse else costs.ACTIVE_SET_DENSE) * one_pass
    suits_coordinates &= is_sparse
    trifle = costs.NEGLIGIBLE * (1 if suits_coordinates else 10 * data.n_scores)
    fits = size <= costs.LARGEST_ACTIVE_SET
    if fits and price < max(affordable, trifle):
        return ProximalNewton(objective)
    blocks_fit = data.n_scores * data.n_columns**2 <= 2 * costs.LARGEST_ACTIVE_SET**2
    if data.n_scores > 1 and blocks_fit and not is_sparse:
        return ClasswiseNewtonCG(objective)
    by_coordinates = suits_coordinates and COORDINATES.repay()
    iterative = (CoordinateNewton if by_coordinates else OrthantNewtonCG)(objective)
    if not fits:
        return iterative
    passes = max(costs.BLOCKS_AT_ONCE, 2 * price / one_pass)
    return Escalating(objective, iterative, lambda: ProximalNewton(objective), passes)
