"""A digest of a table's values, whatever its chunks, slices and padding."""

import hashlib
from typing import Any

import pyarrow as pa

from raytrain.ops.keys import id_keys
from raytrain.text.ragged import from_lists


def digest(table: pa.Table) -> str:
    """Return the SHA-256 of a table's values, which must not be null."""
    state = hashlib.sha256()
    for column in table.columns:
        _update(state, column.combine_chunks())
    return state.hexdigest()


def _update(state: Any, values: pa.Array) -> None:
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        flat, offsets = from_lists(values)
        state.update(offsets)
        _update(state, flat)
    elif pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        state.update(id_keys(values))
    else:
        state.update(values.to_numpy(zero_copy_only=False))
