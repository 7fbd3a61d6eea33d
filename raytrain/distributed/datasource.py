"""Ray Datasets that our own functions read. Ray's readers can't check files against a manifest."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray.data
from ray.data import Dataset, Datasource
from ray.data.block import BlockMetadata


class _Source(Datasource):
    """Has a read task for each function. Ray calls its operator "Read" and `name`."""

    def __init__(self, name: str, reads: Sequence[Callable[[], Iterable[pa.Table]]]) -> None:
        super().__init__()
        self._name = name
        self._reads = reads

    def get_name(self) -> str:
        return self._name

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ray.data.ReadTask(named("read", read), unknown) for read in self._reads]


def read_tables(
    name: str, reads: Sequence[Callable[[], Iterable[pa.Table]]], **options: Any
) -> Dataset:
    """Return a lazy Dataset of the tables that these functions yield, each in a task of its own."""
    source = _Source(name, reads)
    dataset: Dataset = ray.data.read_datasource(source, override_num_blocks=len(reads), **options)
    dataset.context.enable_progress_bars = False
    dataset.context.raise_original_map_exception = True
    # The context is a copy of the user's, whose own pipelines may be allowed to leave out rows.
    dataset.context.max_errored_blocks = 0
    dataset.context.checkpoint_config = None
    return dataset


def named(name: str, function: Callable[..., Iterable[pa.Table]]) -> Any:
    """Return `function` under the name by which Ray's dashboard is to show it."""

    def renamed(*arguments: Any) -> Iterator[pa.Table]:
        yield from function(*arguments)

    renamed.__name__ = name
    return renamed
