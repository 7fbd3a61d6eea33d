"""Rows of unequal length, held as one flat array and the offsets at which the rows begin and end."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]


def offsets_of(sizes: Array) -> Array:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def rows_at(offsets: Array, places: Array) -> Array:
    """The row of each of these ascending places."""
    return np.searchsorted(offsets, places, side="right") - 1


def row_sums(values: Array, offsets: Array) -> Array:
    """Each row's sum, in integers, so that it doesn't depend on the rows around it."""
    sums = np.zeros(len(offsets) - 1, np.int64)
    filled = offsets[:-1] < offsets[1:]
    sums[filled] = np.add.reduceat(values, offsets[:-1][filled], dtype=np.int64)
    return sums


def runs(ordered: Array) -> Array:
    """The offsets of the runs of equal values."""
    edge = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=edge[1:-1])
    return np.flatnonzero(edge)


def take_rows(values: Array, offsets: Array, rows: Array | pa.Array) -> tuple[Array, Array]:
    """These rows' values and offsets. Arrow copies a string whole but a list value by value, so rows go as strings."""
    size = values.itemsize
    buffers = [None, pa.py_buffer(offsets * size), pa.py_buffer(values)]
    _, ends, data = (
        pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers).take(rows).buffers()
    )
    taken = np.frombuffer(ends, np.int64, len(rows) + 1) // size
    return np.frombuffer(data, values.dtype, taken[-1]), taken


def to_lists(values: Array, offsets: Array) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.array(values))


def from_lists(lists: pa.Array) -> tuple[pa.Array, Array]:
    """The values and offsets of an Arrow list column. A null is an empty row."""
    return lists.flatten(), offsets_of(lists.value_lengths().fill_null(0).to_numpy())
