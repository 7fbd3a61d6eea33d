"""Ragged arrays: rows of unequal length, in the layout of CSR matrices and Arrow lists.

All rows share one flat array of values. Row `k` is `values[offsets[k] : offsets[k + 1]]`, so
`offsets` has the shape (rows + 1,). A position is an index into the flat array.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]

_FIXED_POINT = 2.0**24  # `row_means` adds whole multiples of one over this.


def offsets_from_sizes(sizes: Array) -> Array:
    """Return the offsets, shape (rows + 1,), of rows with these sizes, shape (rows,)."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def rows_at(offsets: Array, positions: Array) -> Array:
    """Return the row that holds each of `positions`."""
    return np.searchsorted(offsets, positions, side="right") - 1


def row_sums(values: Array, offsets: Array) -> Array:
    """Return each row's sum of integers or booleans, shape (rows,). An empty row has 0."""
    starts = offsets[:-1]
    has_values = starts < offsets[1:]
    sums = np.zeros(len(starts), np.int64)
    sums[has_values] = np.add.reduceat(values, starts[has_values], dtype=np.int64)
    return sums


def row_means(values: Array, offsets: Array) -> Array:
    """Return each row's mean of floats in [-1, 1], shape (rows,). An empty row has 0.

    The sums are in fixed point, so that the result doesn't depend on the order of addition.
    """
    integers = np.rint(values * _FIXED_POINT).astype(np.int64)
    sums = row_sums(integers, offsets) / _FIXED_POINT
    return sums / np.diff(offsets).clip(min=1)


def run_offsets(sorted_values: Array) -> Array:
    """Return the offsets, shape (runs + 1,), of the runs of equal values."""
    is_boundary = np.ones(len(sorted_values) + 1, bool)
    np.not_equal(sorted_values[1:], sorted_values[:-1], out=is_boundary[1:-1])
    return np.flatnonzero(is_boundary)


def take_rows(values: Array, offsets: Array, rows: Array | pa.Array) -> tuple[Array, Array]:
    """Gather `rows` of a ragged array, and return their values and their offsets."""
    # Arrow copies a list value by value but a byte string whole, so each row is viewed as bytes.
    byte_offsets = offsets * values.itemsize
    buffers = [None, pa.py_buffer(byte_offsets), pa.py_buffer(values)]
    rows_as_bytes = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
    _, offset_buffer, value_buffer = rows_as_bytes.take(rows).buffers()
    taken_offsets = np.frombuffer(offset_buffer, np.int64, len(rows) + 1) // values.itemsize
    taken_values = np.frombuffer(value_buffer, values.dtype, taken_offsets[-1])
    return taken_values, taken_offsets


def to_lists(values: Array, offsets: Array) -> pa.Array:
    """Return a ragged array as an Arrow list array."""
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.array(values))


def from_lists(lists: pa.Array) -> tuple[pa.Array, Array]:
    """Return the values and the offsets of an Arrow list array. A null is an empty row."""
    sizes = lists.value_lengths().fill_null(0).to_numpy()
    return lists.flatten(), offsets_from_sizes(sizes)
