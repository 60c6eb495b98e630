"""Choose how an in-memory X is held, and cut it into blocks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from berkson.engine.arrays import Array, even_runs, read_only, runs
from berkson.engine.matrix.block import ArrayBlock, Block
from berkson.engine.matrix.coded import CodedMatrix
from berkson.engine.matrix.dense import BLAS_ENTRIES, COMPILED_ENTRIES, DenseBlock, pass_saving
from berkson.engine.matrix.patched import PatchedBlock, PatchedMatrix, patched
from berkson.engine.threads import parallel_map, thread_budget
from berkson.engine.tiers import DENSE

Matrix = Any  # a NumPy array, a SciPy sparse matrix, a CodedMatrix or a DeviceMatrix

# Up to these sizes X is copied into one plain array, with no threads to wake.
SMALL_DENSE = 1 << 19
SMALL_SPARSE = 1 << 17
BLOCK_ROWS = 1 << 17
PATCHED_ENTRIES = 1 << 21  # above which X is not copied to replace a few of its columns
_FEWEST_PASSES = 4  # that a fit is expected to make
_PROBED_ROWS = 256
_MOSTLY_ZERO = 0.1  # below this density the compressed copy is under a quarter of X
_FAR_FROM_ZERO = 1e4  # mean / spread at which shifting after a product costs four digits
_DRAGGED = 1e3  # mean / median at which the median is the better shift
_WORTH_SHIFTING = 8.0  # mean / spread at which a sparse column's stored values are shifted


@dataclass(frozen=True)
class Layout:
    """Blocks of [1, X - shift], and the rows of X that each one holds."""

    blocks: list[Block]
    rows: list[slice]
    shift: Array
    is_large: bool = True  # enough for compiled loops to be faster
    for_blas: bool = False  # one block, whose passes are mostly products too short for our threads


def lay_out(X: Matrix, shift: Array | None = None) -> Layout:
    """`shift` is chosen near the column means if not given, and kept zero where X stays sparse."""
    if is_on_device(X):
        return _on_device(X, shift)
    if isinstance(X, PatchedMatrix):
        return _patched(X, shift)
    if not isinstance(X, np.ndarray) and _is_better_dense(X):
        X = X.toarray()
    with np.errstate(all="ignore"):  # the solver's first pass reports any NaN or infinity
        if isinstance(X, np.ndarray):
            return _dense(X, shift)
        return _coded(X, shift) if isinstance(X, CodedMatrix) else _sparse(X.tocsr(), shift)


def _is_better_dense(X: Matrix) -> bool:
    n_rows, n_features = X.shape
    if not isinstance(X, CodedMatrix):
        size = X.dtype.itemsize
        no_larger = n_rows * n_features * size <= X.nnz * (size + 4)
        return bool(no_larger or n_rows * n_features <= SMALL_SPARSE)
    few_levels = n_features <= 3 * (X.numeric.shape[1] + len(X.terms))
    return bool(n_rows * n_features <= (2 * SMALL_DENSE if few_levels else SMALL_SPARSE))


def readable(X: Matrix) -> Matrix:
    """X in a type and order that `one_block` reads without a copy in every pass."""
    if isinstance(X, CodedMatrix):
        return X if X.terms else np.ascontiguousarray(X.numeric)
    if isinstance(X, np.ndarray) and not X.flags.forc:
        X = np.ascontiguousarray(X)
    return _in_compiled_type(X)


def own_shift(X: Matrix) -> Array:
    """The shift that suits these rows, which `one_block` can apply to any others."""
    if isinstance(X, np.ndarray):
        return _centre(_probe(X))
    shift = np.zeros(X.shape[1])
    if isinstance(X, CodedMatrix):
        shift[X.numeric_columns] = _centre(_probe(X.numeric))
    return shift


def common_shift(shifts: list[Array]) -> Array:
    return _centre(np.array(shifts))


def one_block(X: Matrix, shift: Array) -> Block:
    """All of X as one block, under a shift that it shares with rows held elsewhere."""
    if isinstance(X, np.ndarray):
        return DenseBlock(X, 0, len(X), shift, _is_far(shift, _probe(X)))
    from berkson.engine.matrix.crossed import coded_block
    from berkson.engine.matrix.sparse import SparseBlock

    if isinstance(X, CodedMatrix):
        return coded_block(X, shift)
    return SparseBlock(X.data, X.indices, X.indptr, X.shape[1])


def take_rows(X: Matrix, rows: Array) -> Matrix:
    if not isinstance(X, np.ndarray):
        return X.tocsr()[rows] if hasattr(X, "tocsr") else X[rows]
    if not X.flags.forc or rows.dtype == bool or len(rows) * X.shape[1] <= SMALL_DENSE:
        return X[rows]
    taken = np.empty_like(X, shape=(len(rows), X.shape[1]), subok=False)
    if not X.flags.c_contiguous:
        parts = runs(X.shape[1], SMALL_DENSE // len(rows))
        parallel_map(lambda part: X.T[part].take(rows, 1, taken.T[part], "clip"), parts)
        return taken
    parts = runs(len(rows), SMALL_DENSE // X.shape[1])
    parallel_map(lambda part: X.take(rows[part], 0, taken[part], "clip"), parts)
    return taken


def recombined(
    X: Matrix, columns: Array, centre: Array, transform: Array, may_patch: bool = False
) -> Matrix:
    """X with (X[:, columns] - centre) @ transform in place of those columns.

    It is a copy unless `may_patch`, X is large and tall, and the columns are a small part of it.
    """
    if is_on_device(X):
        return X.recombined(columns, centre, transform)
    if isinstance(X, PatchedMatrix):
        X = X.toarray()
    is_large = isinstance(X, np.ndarray) and X.size > PATCHED_ENTRIES
    if may_patch and is_large and 2 * len(columns) <= X.shape[1] <= len(X):
        return patched(X, columns, centre, transform)
    if isinstance(X, np.ndarray):
        X = X.astype(np.float64)
        X[:, columns] = (X[:, columns] - centre) @ transform
        return X
    if isinstance(X, CodedMatrix) and np.isin(columns, X.numeric_columns).all():
        places = np.searchsorted(X.numeric_columns, columns)
        return replace(X, numeric=recombined(X.numeric, places, centre, transform))
    X = sparse.csr_array(X.tocoo() if isinstance(X, CodedMatrix) else X, dtype=np.float64)
    order = np.arange(X.shape[1])
    order[columns] = X.shape[1] + np.arange(len(columns))
    new = sparse.csr_array((X[:, columns].toarray() - centre) @ transform)
    return sparse.hstack([X, new], format="csr")[:, order]


def _spans(n_rows: int, n_entries: int, n_features: int = 0) -> list[slice]:
    """Even runs of rows, the same number for each thread."""
    with thread_budget() as threads:
        threads = max(1, min(threads, n_entries // 50_000, n_rows // 128))
    # Each block makes results as long as a row, which only as many rows repay.
    rounds = max(1, -(-n_rows // (threads * max(BLOCK_ROWS, 2 * n_features))))
    return even_runs(n_rows, threads * rounds)


def probe_rows(shape: tuple[int, int]) -> slice:
    """A few evenly spread rows, by which to judge the rest."""
    rows = min(_PROBED_ROWS, max(16, SMALL_SPARSE // max(1, shape[1])))
    return slice(None, None, max(1, shape[0] // rows) | 1)


def is_mostly_zero(probe: Array) -> bool:
    return probe.shape[1] >= 32 and bool(np.count_nonzero(probe) < _MOSTLY_ZERO * probe.size)


def _probe(X: Matrix) -> Matrix:
    return X[probe_rows(X.shape)]


def _centre(rows: Array) -> Array:
    """The column means, exact for a constant column so that shifting leaves exact zeros."""
    first = rows[0].astype(np.float64)
    result: Array = first + np.full(len(rows), 1 / len(rows)).dot(rows - first)
    # A sentinel such as 9999999999 drags the mean far from all the other rows, in any unit.
    least = np.minimum.reduce(_size(rows[:: max(1, len(rows) - 1)]), initial=1.0)
    if len(large := (np.abs(result) > _DRAGGED * least).nonzero()[0]):
        median = np.sort(rows[:, large], axis=0)[len(rows) // 2].astype(np.float64)
        dragged = np.abs(result[large]) > _DRAGGED * _size(median)
        result[large[dragged]] = median[dragged]
    return result


def _size(values: Array) -> Array:
    return np.asarray(np.abs(values, dtype=np.float64) + (values == 0))


def _dense(X: Array, shift: Array | None, unread: Array | None = None) -> Layout:
    if X.size <= SMALL_DENSE:
        shift = _centre(_probe(X)) if shift is None else shift
        return Layout([ArrayBlock.centring(X, shift)], [slice(0, len(X))], shift, False)
    X = _in_compiled_type(X)
    probe = _probe(X).astype(np.float64)
    if unread is not None:
        probe[:, unread] = 0.0
    if is_mostly_zero(probe) and (compressed := _compress(X, probe, shift)):
        return compressed
    shift = _centre(probe) if shift is None else shift
    far = _is_far(shift, probe)
    if X.size <= BLAS_ENTRIES and X.shape[1] >= 48 and X.dtype == np.float64 and not far:
        block = DenseBlock(X, 0, len(X), shift, far)
        return Layout([block], [slice(0, len(X))], shift, False, for_blas=True)
    DENSE.repay(_FEWEST_PASSES * pass_saving(X))
    spans = _spans(len(X), X.size)
    blocks: list[Block] = [DenseBlock(X, s.start, s.stop, shift, far) for s in spans]
    return Layout(blocks, spans, shift, X.size >= COMPILED_ENTRIES)


def _patched(X: PatchedMatrix, shift: Array | None) -> Layout:
    """The new columns are centred already, or must not be."""
    with np.errstate(all="ignore"):
        shift = np.array(own_shift(X.X) if shift is None else shift)
        shift[X.columns] = 0.0
        base = _dense(X.X, shift, unread=X.columns)
    parts = zip(base.blocks, base.rows, strict=True)
    return replace(base, blocks=[PatchedBlock(b, X.columns + 1, X.values[r]) for b, r in parts])


def is_on_device(X: Matrix) -> bool:
    return hasattr(X, "xp")  # spares importing the module to ask


def _on_device(X: Matrix, shift: Array | None) -> Layout:
    from berkson.engine.matrix.device import DeviceBlock

    with np.errstate(all="ignore"):
        probe = _probe(X).toarray()
        shift = _centre(probe) if shift is None else shift
        block = DeviceBlock(X, shift, _is_far(shift, probe))
    return Layout([block], [slice(0, block.n_rows)], shift, False)


def _in_compiled_type(X: Matrix) -> Matrix:
    if X.dtype.char in "eg" or not X.dtype.isnative:
        return X.astype(np.float32 if X.dtype.char == "e" else np.float64)
    return X


def _is_far(shift: Array, probe: Array) -> bool:
    spread = probe.std(axis=0, dtype=np.float64)
    return bool(np.any(np.abs(shift) > _FAR_FROM_ZERO * np.where(spread > 0, spread, 1.0)))


def _compress(X: Array, probe: Array, shift: Array | None) -> Layout | None:
    """X's non-zeros alone, or None if the probe was misleading and they are too many."""
    from berkson.engine.matrix.sparse import SparseBlock

    def compress(rows: slice) -> SparseBlock | None:
        part = X[rows]
        # Pages that are never written take no memory, so spare room is free.
        room = int(2 * _MOSTLY_ZERO * part.size) + X.shape[1]
        data, indices = np.empty(room, X.dtype), np.empty(room, np.uint32)
        indptr = np.zeros(len(part) + 1, np.uint32 if room < 1 << 31 else np.uint64)
        kernels = DENSE.worth(part.size)
        if not (kernels.compress_rows if kernels else _compress_rows)(
            read_only(part), data, indices, indptr
        ):
            return None
        return SparseBlock(data[: indptr[-1]], indices[: indptr[-1]], indptr, X.shape[1])

    spans = _spans(len(X), X.size)
    blocks = [block for block in parallel_map(compress, spans) if block is not None]
    if len(blocks) < len(spans):
        return None
    return _shift_full_columns(blocks, spans, _sparse_shift(probe) if shift is None else shift)


def _compress_rows(X: Array, data: Array, indices: Array, indptr: Array) -> bool:
    """Write X's non-zeros as CSR. False if they do not fit in `data`."""
    for run in runs(len(X), SMALL_SPARSE // X.shape[1]):
        rows, columns = np.divmod(np.flatnonzero(X[run] != 0), X.shape[1])
        first = int(indptr[run.start])
        if (last := first + len(rows)) > len(data):
            return False
        data[first:last], indices[first:last] = X[run][rows, columns], columns
        indptr[1:][run] = first + np.searchsorted(rows, np.arange(run.stop - run.start), "right")
    return True


def _sparse(X: Matrix, shift: Array | None) -> Layout:
    from berkson.engine.matrix.sparse import SparseBlock

    n_rows, n_features = X.shape
    data = np.ascontiguousarray(X.data, np.float64 if X.dtype.char in "eg" else None)
    indices, indptr = np.ascontiguousarray(X.indices), np.ascontiguousarray(X.indptr)
    spans = _spans(n_rows, X.nnz)
    blocks = [SparseBlock(data, indices, indptr[s.start : s.stop + 1], n_features) for s in spans]
    if shift is None:
        shift = np.zeros(n_features)
        ends = [indices[indptr[row] : indptr[row + 1]] for row in (0, n_rows // 2, n_rows - 1)]
        candidates = np.intersect1d(np.intersect1d(ends[0], ends[1]), ends[2])
        if len(candidates):
            sample = X[np.linspace(0, n_rows - 1, 64).astype(np.intp)]
            shift[candidates] = _sparse_shift(sample[:, candidates].toarray())
    return _shift_full_columns(blocks, spans, shift)


def _sparse_shift(probe: Array) -> Array:
    """A shift for the columns, such as years and timestamps, that lie well away from zero."""
    centre = _centre(probe)
    return np.where(np.abs(centre) > _WORTH_SHIFTING * probe.std(axis=0), centre, 0.0)


def _shift_full_columns(blocks: list[Any], spans: list[slice], shift: Array) -> Layout:
    """Apply `shift` to a copy of the stored values, in the columns that every row stores once."""
    from berkson.engine.matrix.sparse import SparseBlock

    if not shift.any():
        return Layout(blocks, spans, shift)
    parts = [block.tocsr() for block in blocks]
    stored = sum(np.bincount(part.indices, minlength=len(shift)) for part in parts)
    shift = np.where(stored == spans[-1].stop, shift, 0.0)
    shifted: list[Block] = [
        SparseBlock(part.data - shift[part.indices], part.indices, part.indptr, len(shift))
        for part in parts
    ]
    return Layout(shifted, spans, shift)


def _coded(X: CodedMatrix, shift: Array | None) -> Layout:
    from berkson.engine.matrix.crossed import coded_block

    n_rows, n_features = X.shape
    numeric_shift = np.zeros(n_features)
    wanted = own_shift(X) if shift is None else shift
    numeric_shift[X.numeric_columns] = wanted[X.numeric_columns]
    spans = _spans(n_rows, X.numeric.size + n_rows * len(X.terms), n_features)
    blocks: list[Block] = parallel_map(lambda s: coded_block(X[s], numeric_shift), spans)
    return Layout(blocks, spans, numeric_shift)
