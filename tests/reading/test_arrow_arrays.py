"""Arrow's own conversions are the truth."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berkson.tables.reading.arrow_arrays import from_numpy, from_strings, to_numpy

quick = settings(max_examples=40, derandomize=True, deadline=None)


@pytest.mark.parametrize("kind", ["bool", "int8", "uint64", "int64", "float32", "float64"])
@quick
@given(st.lists(st.none() | st.integers(0, 100), max_size=20), st.integers(0, 10))
def test_numbers_go_both_ways(kind, cells, cut):
    values = np.array([cell or 0 for cell in cells], kind)
    is_null = np.array([cell is None for cell in cells], bool)
    array = pa.array(values, mask=is_null)
    assert from_numpy(values[::-1], is_null[::-1]).equals(array[::-1])
    expected = np.where(is_null, np.nan, values)
    np.testing.assert_array_equal(to_numpy(array[cut:]), expected[cut:])
    np.testing.assert_array_equal(to_numpy(pa.chunked_array([array[:cut], array[cut:]])), expected)


def test_nulls():
    assert from_numpy(np.array([1, np.nan])).to_pylist() == [1, None]
    codes = to_numpy(pa.array([1, None], pa.int32()), -1)
    assert (codes.tolist(), codes.dtype) == ([1, -1], np.int32)
    assert to_numpy(pa.chunked_array([], pa.float64())).shape == (0,)


@quick
@given(st.lists(st.none() | st.text()))
def test_strings(texts):
    assert from_strings(texts).equals(pa.array(texts, pa.string()))
