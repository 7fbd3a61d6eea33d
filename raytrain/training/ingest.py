"""Giving each worker of Ray Train the Dataset of its own buckets."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ray.data import DataIterator, Dataset
from ray.train import DataConfig

from raytrain.data.buckets import BucketReader, BucketSizes, deal_buckets, read_each
from raytrain.distributed.datasource import read_tables
from raytrain.distributed.nodes import on_node


class SplitByBucket(DataConfig):
    """Splits DATA's rows by bucket, anew whenever the number of workers changes.

    Ray's own split would drop up to a row for each worker, and part a user's reviews.
    """

    def __init__(self, sizes: BucketSizes, read_bucket: BucketReader) -> None:
        super().__init__(datasets_to_split=[])
        self.sizes = sizes
        self.read_bucket = read_bucket

    def all_rows(self) -> Dataset:
        """Return the Dataset that is split. Like its parts, it reads nothing until it is used."""
        return self._read(range(len(self.sizes)))

    def configure(
        self,
        datasets: dict[str, Dataset],
        world_size: int,
        worker_handles: Any,
        worker_node_ids: Any,
        **kwargs: Any,
    ) -> list[dict[str, DataIterator]]:
        """Return each worker's iterator. One task on the worker's own node reads for it."""
        (name,) = datasets
        iterators = []
        for rank, buckets in enumerate(deal_buckets(self.sizes, world_size)):
            part = self._read(
                buckets,
                num_cpus=0,  # The workers may hold all the CPUs, and they wait for their rows.
                label_selector=on_node(worker_node_ids[rank]),
            )
            part.set_name(f"{name} of worker {rank}")
            iterators.append({name: part.iterator()})
        return iterators

    def _read(self, buckets: Sequence[int], **options: Any) -> Dataset:
        dataset = read_tables("Buckets", [partial(read_each, self.read_bucket, buckets)], **options)
        dataset.context.execution_options.preserve_order = True
        return dataset
