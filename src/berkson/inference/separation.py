"""Whether the likelihood has a finite maximum, and which coefficients escape if it has none.

A margin is how far a row's own class leads a rival, as its family defines. The data are separated
(Albert and Anderson, 1984) if some direction of the coefficients widens at least one margin and
narrows none. Those directions form a cone.
"""

from dataclasses import dataclass

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.existence import classifies_all, has_margins
from berkson.engine.solution import Solution
from berkson.engine.solvers.ordinal import hessian_at
from berkson.engine.solvers.starts import null_loss
from berkson.engine.solvers.stopping import FLAT
from berkson.errors import InputError
from berkson.inference import cone
from berkson.inference.basis import Basis, Rows, design_gram
from berkson.inference.ordinal_basis import OrdinalBasis
from berkson.inference.records import Separation

# is_separated() forms one Gram matrix of this order; beyond it, the solver's word stands.
MOST_PARAMETERS = 2000
_FAR_OUT = 100.0  # times the length of all the rows in doubt together
_FEWEST_COMPONENTS = 2_000_000
_BYTES_PER_COMPONENT = 100


class TooManySeparated(InputError):
    """Streamed rows are separated, and too many of them for the cone to be worked out."""


@dataclass(frozen=True, eq=False)
class Cone:
    """The separating directions, in whitened parameters."""

    basis: Basis
    span: Array  # (size, dimensions), orthonormal
    walls: Array  # (margins, dimensions): the cone is where walls @ d >= 0
    inside: Array  # (dimensions,): the direction of widest margin, which is scaled to 1
    n_rows: int
    complete: bool

    def pushed(self, rows: Rows, scores: Array) -> Array:
        """The scores, moved until the separated rivals' probabilities are exactly 0."""
        moves = self.basis.scores(rows, (self.span @ self.inside)[None])
        moves = self.basis.data.family.relative(moves)
        result: Array = scores + np.where(np.abs(moves) > 0.5, 1e4 * np.sign(moves), 0.0)
        return result


def is_separated(data: Dataset, solution: Solution) -> bool:
    """Confirm or refute an unpenalised `solution` whose outcome is SEPARATED."""
    centred = solution.centred - (solution.centred[0] if data.n_scores > 1 else 0.0)
    if classifies_all(data, centred):
        return True
    if data.n_scores * data.n_columns > MOST_PARAMETERS:
        return True
    basis = separation_basis(data, estimable_columns(data, solution), 0, centred)
    try:
        return find_cone(basis, basis.from_centred(centred), solution.loss) is not None
    except TooManySeparated:
        return True


def estimable_columns(data: Dataset, solution: Solution) -> Array:
    columns: Array = ~solution.aliased
    columns[0] = data.intercept
    return columns


def separation_basis(data: Dataset, columns: Array, baseline: int, centred: Array) -> Basis:
    """Whitens the design, with rows far beyond those in doubt at `centred` drawn in.

    A row's length has no bearing on separation. But beside an age of 1e10 all other ages would
    look tied, and that one row would seem to be separated from them.
    """

    def drawn_in(chunk: Chunk) -> Array:
        lengths = chunk.block.quadratic_forms(np.diag(1 / reach))
        return chunk.block.gram(chunk.in_use() / np.maximum(lengths, 1.0))

    gram, reach = design_gram(data), _reach(data, centred)
    if np.any(np.diagonal(gram) * data.n_rows > reach):
        nearer = data.map_sum(drawn_in) / data.n_rows
        if nearer[0, 0] > gram[0, 0] / 2:  # else it is the rows in doubt that are unusual
            gram = nearer
    if not data.family.n_thresholds:
        return Basis(data, columns, baseline, gram)
    about_the_mean = gram - np.outer(gram[0], gram[0]) / gram[0, 0]
    hessian = hessian_at(data, centred, vanishing=10 * FLAT * null_loss(data))
    return OrdinalBasis(data, columns, centred, hessian, about_the_mean)


def has_far_rows(data: Dataset, centred: Array) -> bool:
    return bool(np.any(np.diagonal(design_gram(data)) * data.n_rows > _reach(data, centred)))


def _reach(data: Dataset, centred: Array) -> Array:
    """For each column, the square beyond which a value is far from the rows in doubt."""

    def moments_in_doubt(chunk: Chunk) -> Array:
        rivals = chunk.family.rival_probabilities(chunk.scores(centred), chunk.y)
        in_doubt = ((rivals > 1e-4) & (rivals < 0.9999)).any(axis=0)
        return np.concatenate(chunk.block.margins(1.0 * (in_doubt & chunk.in_use())[None]))

    first, second = data.map_sum(moments_in_doubt)
    rounding = 1e-10 * second + 1e-20 * first[0] * np.r_[0.0, data.shift] ** 2
    varies = second - first**2 / max(first[0], 1.0) > rounding
    return np.where(varies, _FAR_OUT**2 * second, np.inf)


def find_cone(basis: Basis, theta: Array, total_loss: float) -> Cone | None:
    """The separating directions, or None. `theta` has nearly the least loss, `total_loss`.

    The fit has driven every separated rival's probability toward 0, so the cone lies in the null
    space of the other margins. That space is usually tiny, and few rows have a component in it.
    """

    def unsuspected_gram(rows: Rows) -> Array:
        family, y, weights = basis.data.family, rows.chunk.y, rows.chunk.weights
        scores = basis.with_offset(rows, basis.scores(rows, theta[None]))[:, 0]
        chances = family.rival_probabilities(scores, y)
        share = chances if weights is None else chances * weights
        settled = has_margins(rows.chunk) & (chances > 0.01) & (share > 1e-6 * total_loss)
        # The sum of the outer products of a row's settled margins, as functions of its scores.
        units = np.eye(len(scores))[:, basis.free_scores, None]
        slopes = family.margins(np.broadcast_to(units, (*units.shape[:2], len(y))), y)
        slopes = (slopes * settled[:, None]).transpose(2, 0, 1)
        return basis.outer_sums(rows, (slopes.mT @ slopes).transpose(1, 2, 0)[:, :, None])

    gram = basis.whiten(basis.map_sum(unsuspected_gram))[0] / basis.data.n_rows
    sizes, axes = np.linalg.eigh(gram)
    null = axes[:, sizes < 1e-8]
    if not null.size:
        return None
    _check_room(basis, null)
    moved, own_rows, totals = zip(*basis.map(lambda r: _components(basis, r, null)), strict=True)
    margins = np.concatenate(moved)
    owners = np.concatenate([rows + part * basis.data.n_rows for part, rows in enumerate(own_rows)])
    interior = cone.interior(cone.unit_length(margins))
    if interior is None:
        return None
    strict, span, inside = interior
    walls = margins[strict] @ span
    return Cone(
        basis=basis,
        span=null @ span,
        walls=cone.unit_length(walls),
        inside=inside / np.min(walls @ inside),
        n_rows=len(np.unique(owners[strict])),
        complete=bool(len(strict) == sum(totals)),
    )


def describe(found: Cone) -> Separation:
    """What the cone means for each coefficient, in the columns' own units."""
    moves = _in_own_units(found.basis, found.span.T)
    infinite = np.any(moves != 0, axis=0)
    signs = np.zeros(infinite.shape)
    signs[infinite] = cone.signs_on_cone(found.walls, moves[:, infinite].T, found.inside)
    return Separation(found.complete, found.n_rows, signs, np.tensordot(found.inside, moves, 1))


def edges_of(found: Cone) -> Array | None:
    """Extreme separating directions, in the columns' own units, if there is a choice of them.

    Under complete separation they are far too many to list.
    """
    if found.complete or len(found.inside) == 1:
        return None
    rays = cone.edges(found.walls, found.inside) @ found.span.T
    # One by one, so that each keeps only its own few columns.
    edges = [(size := np.linalg.norm(r)) * _in_own_units(found.basis, r[None] / size) for r in rays]
    return np.concatenate(edges) if edges else None


def _in_own_units(basis: Basis, directions: Array) -> Array:
    """Of whitened directions of length 1, with 0 for a coefficient that none of them moves."""
    centred = basis.to_centred(directions)
    # Rounding is cleared before the intercept is uncentred, where a timestamp would magnify it.
    noise = 1e-7 * basis.scales
    centred *= np.linalg.norm(centred, axis=0) > noise
    moves = basis.data.to_original(centred)
    moves *= np.linalg.norm(moves, axis=0) > noise + 1e-7 * np.linalg.norm(centred, axis=0)
    return moves


def _check_room(basis: Basis, null: Array) -> None:
    """The margins that `null` moves have to be brought together, wherever their rows live."""
    if basis.data.memory is None:
        return
    room = max(_FEWEST_COMPONENTS, basis.data.memory // _BYTES_PER_COMPONENT)
    count = basis.map_sum(lambda rows: np.array(len(_components(basis, rows, null)[0])))
    if count * (1 + null.shape[1]) > room:
        raise TooManySeparated(
            f"The data are separated, or within rounding of it: {count:,} outcomes are predicted "
            "all but perfectly, so the likelihood has no finite maximum to trust. That is too many "
            "to analyse in the memory allowed. Look for a predictor that gives the outcome away, "
            "fit a sample of the rows to have it named, or use a penalty with a given strength."
        )


def _components(basis: Basis, rows: Rows, null: Array) -> tuple[Array, Array, int]:
    """The margins that `null` moves, the rows that they belong to, and the count of all margins."""
    present = has_margins(rows.chunk)
    margins = basis.data.family.margins(basis.scores(rows, null.T), rows.chunk.y)
    # A row that is far out magnifies the rounding in `null`.
    noise = 1e-6 + 1e-13 * np.abs(rows.times(np.sqrt(1.0 + np.arange(basis.width))[None]))
    margin, row = np.nonzero(present & (np.linalg.norm(margins, axis=1) > noise))
    return margins[margin, :, row], row, int(present.sum())
