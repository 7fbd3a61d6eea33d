"""DATA's buckets as a Ray Dataset."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata

from raytrain.data.buckets import BucketReader
from raytrain.io.paths import REQUESTS_AT_ONCE


class BucketDatasource(Datasource):
    """The tables that `read` makes of some buckets, in their order.

    Ray's own readers won't do, as every read must be checked against DATA's manifest.

    Args:
        name: The stage's name in Ray's dashboard, after "Read".
        read: Reads one bucket.
        buckets: The buckets to read.
    """

    def __init__(self, name: str, read: BucketReader, buckets: Sequence[int]) -> None:
        super().__init__()
        self._name = name
        self._read = read
        self._buckets = buckets

    def get_name(self) -> str:
        """Return the stage's name."""
        return self._name

    def estimate_inmemory_data_size(self) -> None:
        """Give no estimate, so that Ray doesn't cut the buckets' tables up."""

    def get_read_tasks(self, parallelism: int, *args: Any, **kwargs: Any) -> list[ReadTask]:
        """Deal the buckets out to at most `parallelism` tasks."""
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        shares = np.array_split(self._buckets, min(parallelism, len(self._buckets)))
        return [
            ReadTask(partial(_read_buckets, self._read, share.tolist()), unknown)
            for share in shares
        ]


def _read_buckets(read: BucketReader, buckets: Sequence[int]) -> Iterator[pa.Table]:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        for start in range(0, len(buckets), REQUESTS_AT_ONCE):
            yield from pool.map(read, buckets[start : start + REQUESTS_AT_ONCE])
