"""Dealing DATA's buckets out, and reading them. Ray's tasks do this, so it needs no torch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from raytrain.data import layout
from raytrain.io.manifest import StoredFolder
from raytrain.io.paths import REQUESTS_AT_ONCE

BucketReader = Callable[[int], pa.Table]
BucketSizes = Sequence[Mapping[str, int]]  # Each bucket's numbers of `reviews` and `words`.

_WORDS_A_REVIEW = 50  # So many words cost a worker about as much as one review.


def deal_buckets(sizes: BucketSizes, workers: int) -> list[list[int]]:
    """Return each worker's buckets. The largest go first, each to the worker with the least."""
    costs = [size["reviews"] + size["words"] / _WORDS_A_REVIEW for size in sizes]
    shares: list[list[int]] = [[] for _ in range(workers)]
    loads = [0.0] * workers
    for bucket in sorted(range(len(costs)), key=lambda bucket: -costs[bucket]):
        worker = min(range(workers), key=lambda worker: (loads[worker], len(shares[worker])))
        shares[worker].append(bucket)
        loads[worker] += costs[bucket]
    return [sorted(share) for share in shares]


def read_fitted_rows(
    folder: StoredFolder, bucket: int, columns: Sequence[str], *, all_rows: bool
) -> pa.Table:
    """Read a bucket's train and valid rows, and with `all_rows` its test rows, in order of user."""
    table = folder.read_arrow(layout.shard_file(bucket)).select(columns)
    if not all_rows:
        return table
    held_out = folder.read_arrow(layout.held_out_file(bucket)).select(columns)
    order = [("user_key", "ascending"), ("item", "ascending")]
    return pa.concat_tables([table, held_out]).sort_by(order)


def read_each(read: BucketReader, buckets: Sequence[int]) -> Iterator[pa.Table]:
    """Yield each bucket's table in turn, reading a few at once."""
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        for start in range(0, len(buckets), REQUESTS_AT_ONCE):
            yield from pool.map(read, buckets[start : start + REQUESTS_AT_ONCE])


def read_together(read: BucketReader, buckets: Sequence[int]) -> pa.Table:
    """Read several buckets into one table, in which each column is a single array."""
    return single_arrays(pa.concat_tables(read_each(read, buckets)))


def single_arrays(table: pa.Table) -> pa.Table:
    """Join each column's chunks, unless it has only one. Lists get offsets of 64 bits for that."""
    fields = [
        field.with_type(pa.large_list(field.type.value_type))
        if pa.types.is_list(field.type)
        else field
        for field in table.schema
    ]
    return table.cast(pa.schema(fields)).combine_chunks()
