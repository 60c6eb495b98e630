"""Every kind of block against plain dense arithmetic."""

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from berkson.engine.families import family_for
from berkson.engine.matrix import crossed, dense, device, layout
from berkson.engine.matrix.block import ArrayBlock
from berkson.engine.matrix.coded import CodedMatrix, CodedTerm
from berkson.engine.matrix.patched import PatchedMatrix

ROWS = 1003


def numbers(columns=40):
    return np.random.default_rng(0).integers(-4, 9, (ROWS, columns)).astype(float)


def mostly_zero():
    X = numbers() * (np.random.default_rng(1).random((ROWS, 40)) < 0.04)
    X[:, 3] = 2020 + numbers()[:, 0]
    return X


def with_wide_indices():
    X = sparse.csr_array(mostly_zero())
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def with_repeated_entries():
    X = sparse.csr_array(mostly_zero())
    return sparse.csr_array((np.repeat(X.data, 2) / 2, np.repeat(X.indices, 2), 2 * X.indptr))


def two_in_each_row():
    """In any order, and sometimes in the same column."""
    rng = np.random.default_rng(7)
    entries = rng.normal(size=2 * ROWS), rng.integers(0, 40, 2 * ROWS), 2 * np.arange(ROWS + 1)
    return sparse.csr_array(entries, shape=(ROWS, 40))


def coded():
    rng = np.random.default_rng(2)
    terms = (
        CodedTerm(1, 20, rng.integers(-1, 20, ROWS)),
        CodedTerm(22, 18, rng.integers(-1, 18, ROWS), rng.normal(size=ROWS)),
    )
    return CodedMatrix(numbers(2) + 1e6, np.array([0, 21]), terms)


def small_factors():
    """Factors of 2 and 4 levels share their cells, as do two of 3. The valued one stays alone."""
    rng, widths = np.random.default_rng(2), {1: 1, 2: 2, 4: 3, 7: 2, 9: 12}
    terms = [CodedTerm(first, n, rng.integers(-1, n, ROWS)) for first, n in widths.items()]
    terms.append(CodedTerm(22, 2, rng.integers(-1, 2, ROWS), rng.normal(size=ROWS)))
    terms.append(CodedTerm(24, 16, rng.integers(-1, 16, ROWS)))
    return CodedMatrix(numbers(2) + 1e6, np.array([0, 21]), tuple(terms))


KINDS = {
    "row-major": numbers,
    "column-major": lambda: np.asfortranarray(numbers()),
    "float32": lambda: numbers().astype(np.float32),
    "float16": lambda: numbers().astype(np.float16),
    "integers": lambda: np.asfortranarray(numbers(), np.int16),
    "booleans": lambda: numbers() > 2,
    "strided": lambda: numbers(80)[:, ::2],
    "timestamps": lambda: numbers() + 1.7e9,
    "mostly zero": mostly_zero,
    "csc": lambda: sparse.csc_matrix(mostly_zero()),
    "64-bit csr": with_wide_indices,
    "repeated entries": with_repeated_entries,
    "two in each row": two_in_each_row,
    "coded": coded,
    "small factors": small_factors,
    "patched": lambda: PatchedMatrix(numbers(), np.array([1, 7]), numbers(2) / 3),
    "device": lambda: device.DeviceMatrix(array_api_strict.asarray(numbers().astype(np.float32))),
    "device timestamps": lambda: device.DeviceMatrix(array_api_strict.asarray(numbers() + 1.7e9)),
}


@pytest.fixture(params=KINDS)
def case(request, monkeypatch, tier):
    """A block, made as for large data and cut into several tiles, and the array it stands for."""
    monkeypatch.setattr(layout, "SMALL_DENSE", 4000)
    monkeypatch.setattr(layout, "SMALL_SPARSE", 0)
    monkeypatch.setattr(dense, "COMPILED_ENTRIES", 0 if request.param != "booleans" else 1e9)
    monkeypatch.setattr(dense, "_TILE_ENTRIES", 10_000)
    monkeypatch.setattr(device, "_TILE_ENTRIES", 10_000)
    monkeypatch.setattr(crossed, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(dense, "_RELEASES_GIL", 0)
    X = KINDS[request.param]()
    laid_out = layout.lay_out(X)
    (block,) = laid_out.blocks
    plain = X if isinstance(X, np.ndarray) else X.toarray()
    return block, np.column_stack([np.ones(ROWS), plain - laid_out.shift])


def close(actual, expected, tolerance=1e-12):
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("n_scores", [1, 3, 19])
def test_products(case, n_scores):
    block, A = case
    rng = np.random.default_rng(3)
    coef, values = rng.normal(size=(n_scores, 41)), rng.random((n_scores, ROWS))
    close(block.toarray(), A)
    close(block.times(coef), coef @ A.T)
    close(block.transposed_times(values), values @ A)
    close(block.without_repeats().column_squares(values), values @ A**2)


def test_gram_matrices_and_quadratic_forms(case):
    block, A = case
    weights, rows = np.random.default_rng(4).random(ROWS), np.arange(5, ROWS, 3)
    gram = A.T * weights @ A
    close(block.gram(weights), gram)
    close(block.gram(weights[rows], rows, float32=True), A[rows].T * weights[rows] @ A[rows], 1e-5)
    close(block.quadratic_forms(gram), np.einsum("ij,jk,ik->i", A, gram, A))


@pytest.mark.parametrize("columns", [1, 5, 34, 41])
def test_gram_matrices_of_a_small_array(columns):
    A, weights = numbers(columns), np.random.default_rng(4).random((3, ROWS))
    block, grams = ArrayBlock(A), np.einsum("ki,ij,il->kjl", weights, A, A)
    close(block.grams(weights), grams)
    close(block.gram(weights[0]), grams[0])
    close(block.gram(weights[0], np.arange(ROWS), float32=True), grams[0], 1e-5)


def test_column_subsets(case):
    block, A = case
    chosen, coef = np.array([0, 2, 4, 22, 30]), np.array([[1.0, 0, -2, 3, 4]])
    narrow = block.columns(chosen)
    close(narrow.times(coef), coef @ A[:, chosen].T)
    close(narrow.transposed_times(A[:, :1].T + 1), 2 * A[:, chosen].sum(axis=0, keepdims=True))
    close(narrow.gram(np.ones(ROWS)), A[:, chosen].T @ A[:, chosen])


@pytest.mark.parametrize("n_classes", [2, 3, 19])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-4)])
@pytest.mark.parametrize("by_rivals", [False, True])
def test_hessian_products(case, n_classes, dtype, tolerance, by_rivals, monkeypatch):
    if by_rivals:
        monkeypatch.setattr(dense, "BLAS_ENTRIES", 0)
    block, A = case
    rng, loss = np.random.default_rng(5), family_for(n_classes)
    scores, direction = rng.random((loss.n_scores, ROWS)), rng.normal(size=(loss.n_scores, 41))
    change = direction @ A.T
    if n_classes == 2:
        response = change / (2 + 2 * np.cosh(scores))
    else:
        p = np.exp(scores) / np.exp(scores).sum(axis=0)
        response = p * (change - (p * change).sum(axis=0))
    curvature = loss.curvature(block.place(scores), None, None)
    product = block.hessian_times(curvature, direction.astype(dtype))
    close(product, response @ A, tolerance)


def test_small_factors_share_their_entries(monkeypatch):
    monkeypatch.setattr(crossed, "_FEWEST_ROWS", 0)
    assert isinstance(crossed.coded_block(small_factors(), np.zeros(40)), crossed.CrossedBlock)


@pytest.mark.parametrize("kind", [numbers, coded, small_factors])
@pytest.mark.parametrize("rows", [1, 2, 5, 64, 1003])
def test_the_fused_pass_covers_every_row_once(rows, kind, monkeypatch):
    monkeypatch.setattr(dense, "COMPILED_ENTRIES", 0)
    monkeypatch.setattr(crossed, "_FEWEST_ROWS", 0)
    rng, X, shift = np.random.default_rng(6), kind()[:rows], np.full(40, 2.0)
    if kind is not numbers:
        shift = np.isin(np.arange(40), X.numeric_columns) * 1e6
    coef, (y, weights, offset) = rng.normal(size=(1, 41)) / 10, rng.random((3, rows))
    A = np.column_stack([np.ones(rows), (X if kind is numbers else X.toarray()) - shift])
    block = layout.one_block(X, shift)
    scores, loss, gradient = block.binary_pass(coef, y, weights, offset)
    expected = coef @ A.T + offset
    close(scores, expected)
    close(loss, weights @ (np.logaddexp(0, expected) - y * expected)[0])
    close(gradient, weights * (1 / (1 + np.exp(-expected)) - y) @ A)
