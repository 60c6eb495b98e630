"""Whether the likelihood has a finite maximum, and which coefficients escape if it has none.

A pair is a row and a class that was not seen in it. The data are separated if some direction of
the coefficients lowers at least one pair's score against its row's own class, and raises none.
Those directions form a cone.
"""

from dataclasses import dataclass

import numpy as np

from berkson.engine import loss
from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.solution import Solution
from berkson.errors import InputError
from berkson.inference import cone
from berkson.inference.basis import Basis, Rows, design_gram, in_use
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
    walls: Array  # (pairs, dimensions): the cone is where walls @ d >= 0
    inside: Array  # (dimensions,): the direction of widest margin, which is scaled to 1
    n_rows: int
    complete: bool

    def push(self, rows: Rows) -> Array:
        """An offset that makes the separated pairs' probabilities exactly 0."""
        scores = self.basis.scores(rows, (self.span @ self.inside)[None])
        if len(scores) > 1:
            scores -= scores.max(axis=0)
        return np.where(np.abs(scores) > 0.5, 1e4 * np.sign(scores), 0.0)


def is_separated(data: Dataset, solution: Solution) -> bool:
    """Confirm or refute an unpenalised `solution` whose outcome is SEPARATED."""
    centred = solution.centred - (solution.centred[0] if data.n_scores > 1 else 0.0)
    if all(data.map(_all_classified, centred)):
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

    def moments_in_doubt(chunk: Chunk) -> Array:
        in_doubt = loss.probabilities(chunk.scores(centred)).max(axis=0) < 0.9999
        return np.concatenate(chunk.block.margins(1.0 * (in_doubt & in_use(chunk))[None]))

    def drawn_in(chunk: Chunk) -> Array:
        lengths = chunk.block.quadratic_forms(np.diag(1 / reach))
        return chunk.block.gram(in_use(chunk) / np.maximum(lengths, 1.0))

    gram = design_gram(data)
    first, second = data.map_sum(moments_in_doubt)
    rounding = 1e-10 * second + 1e-20 * first[0] * np.r_[0.0, data.shift] ** 2
    varies = second - first**2 / max(first[0], 1.0) > rounding
    reach = np.where(varies, _FAR_OUT**2 * second, np.inf)
    if np.any(np.diagonal(gram) * data.n_rows > reach):
        nearer = data.map_sum(drawn_in) / data.n_rows
        if nearer[0, 0] > gram[0, 0] / 2:  # else it is the rows in doubt that are unusual
            gram = nearer
    return Basis(data, columns, baseline, gram)


def find_cone(basis: Basis, theta: Array, total_loss: float) -> Cone | None:
    """The separating directions, or None. `theta` has nearly the least loss, `total_loss`.

    The fit has driven every separated pair's probability toward 0, so the cone lies in the null
    space of the other pairs. That space is usually tiny, and few rows have a component in it.
    """

    def unsuspected_gram(rows: Rows) -> Array:
        own, rivals, mixed = _pairs(rows.chunk, basis.data.loss.n_classes)
        scores = basis.scores(rows, theta[None])[:, 0]
        chances = loss.probabilities(scores + _or(rows.chunk.offset, 0.0))
        share = chances * _or(rows.chunk.weights, 1.0)
        settled = rivals & (mixed | ((chances > 0.01) & (share > 1e-6 * total_loss)))
        # The sum over a row's settled pairs of (own - rival)(own - rival)', as class indicators.
        free = np.delete(np.arange(len(own)), basis.baseline)
        both = own[free, None] * settled[free].astype(float)
        matrices = -both - both.swapaxes(0, 1)
        np.einsum("kki->ki", matrices)[:] = (settled + own * settled.sum(axis=0))[free]
        return basis.outer_sums(rows, matrices[:, :, None])

    gram = basis.whiten(basis.map_sum(unsuspected_gram))[0] / basis.data.n_rows
    sizes, axes = np.linalg.eigh(gram)
    null = axes[:, sizes < 1e-8]
    if not null.size:
        return None
    _check_room(basis, null)
    moved, own_rows, totals = zip(*basis.map(lambda r: _components(basis, r, null)), strict=True)
    pairs = np.concatenate(moved)
    owners = np.concatenate([rows + part * basis.data.n_rows for part, rows in enumerate(own_rows)])
    interior = cone.interior(cone.unit_length(pairs))
    if interior is None:
        return None
    strict, span, inside = interior
    walls = pairs[strict] @ span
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
    basis = found.basis
    centred = basis.to_centred(found.span.T)
    # Rounding is cleared before the intercept is uncentred, where a timestamp would magnify it.
    noise = 1e-7 * np.linalg.norm(basis.transform, axis=1)
    centred *= np.linalg.norm(centred, axis=0) > noise
    moves = basis.data.to_original(centred)
    cancelled = noise[0] + 1e-7 * np.linalg.norm(centred[:, :, 0], axis=0)
    moves[:, :, 0] *= np.linalg.norm(moves[:, :, 0], axis=0) > cancelled
    infinite = np.any(moves != 0, axis=0)
    signs = np.zeros(infinite.shape)
    signs[infinite] = cone.signs_on_cone(found.walls, moves[:, infinite].T, found.inside)
    return Separation(found.complete, found.n_rows, signs, np.tensordot(found.inside, moves, 1))


def _check_room(basis: Basis, null: Array) -> None:
    """The pairs that `null` moves have to be brought together, wherever their rows live."""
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
    """The pairs that `null` moves, the rows that they belong to, and the count of all pairs."""
    own, rivals, mixed = _pairs(rows.chunk, basis.data.loss.n_classes)
    scores = basis.scores(rows, null.T)
    if len(scores) == 1:
        scores = np.concatenate([np.zeros_like(scores), scores])
    margins = np.sum(scores * own[:, None], axis=0) - scores
    # A row that is far out magnifies the rounding in `null`.
    noise = 1e-6 + 1e-13 * np.abs(rows.times(np.sqrt(1.0 + np.arange(basis.width))[None]))
    rival, row = np.nonzero(rivals & (np.linalg.norm(margins, axis=1) > noise))
    pairs, twice = margins[rival, :, row], mixed[row]
    return (
        np.concatenate([pairs, -pairs[twice]]),
        np.concatenate([row, row[twice]]),
        int(rivals.sum() + mixed.sum()),
    )


def _pairs(chunk: Chunk, n_classes: int) -> tuple[Array, Array, Array]:
    """Masks of each row's own class and its rivals, and of rows with successes and failures."""
    code = np.ceil(chunk.y)
    own = np.arange(n_classes)[:, None] == code
    return own, ~own & in_use(chunk), (code != chunk.y) & in_use(chunk)


def _all_classified(chunk: Chunk, centred: Array) -> bool:
    scores = chunk.block.times(centred)
    if len(scores) == 1:
        scores = np.concatenate([np.zeros_like(scores), scores])
    own, rivals, mixed = _pairs(chunk, len(scores))
    return not (mixed.any() or np.any(rivals & (scores >= np.sum(scores * own, axis=0))))


def _or(values: Array | None, default: float) -> Array | float:
    return default if values is None else values
