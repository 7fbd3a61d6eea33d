"""Running stages as Ray Datasets. Ray must be running before this module is imported."""

import math
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import ray
import ray.data
from ray.data import DataContext, Dataset, Datasink
from ray.data.context import ShuffleStrategy
from ray.data.exceptions import ExecutionTimeoutError
from ray.exceptions import RayError, RayTaskError

from raytrain.distributed.datasource import named, read_tables
from raytrain.distributed.mailbox import Mailbox
from raytrain.distributed.nodes import node_types, on_node
from raytrain.distributed.ray_reports import Receiver, Sender
from raytrain.distributed.stages import ClusterError, ReadTask, Stage, Step, Stream, split_by
from raytrain.errors import RaytrainError
from raytrain.io import progress
from raytrain.io.process import silenced
from raytrain.ops.allocator import tune_allocator

Job = TypeVar("Job")

# The column that holds the key of each row's block.
_KEY = "raytrain:key"
# A task has one CPU. Ray's reduce tasks ask for the same environment, so they share our workers.
_TASK_OPTIONS: dict[str, Any] = {"runtime_env": {"env_vars": {"POLARS_MAX_THREADS": "1"}}}
_MOST_BLOCKS_A_TASK = 4
_WRITE_BYTES = 16 << 20  # Smaller blocks share a write task.
_MOST_PARTITIONS = 1024
_LEAST_SHUFFLE_BATCH_BYTES = 64 << 20
_SHUFFLE_SHARD_BYTES = 1 << 20
_STREAM_BLOCK_BYTES = 16 << 20
_WAITING_BYTES = 256 << 20  # For each CPU: how far streams may run ahead of the parsers.
_STREAM_CPUS = 8


class RayEngine:
    """Runs each stage as a Dataset, which the dashboard lists as `prefix` and the stage's name."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._stage_numbers = count()
        self._mailbox = Mailbox.options(label_selector=on_node()).remote()  # type: ignore[attr-defined]

    def run(self, stage: Stage) -> None:
        """Run a stage to its end."""
        _wake_cluster(len(stage.tasks) + len(stage.streams))
        sender = Sender(self._mailbox, next(self._stage_numbers))
        calls = [
            _Call(sender, index, replace(step, on_report=None))
            for index, step in enumerate(stage.steps)
        ]
        with progress.bar(stage.title, stage.calls()) as update, ray_errors(stage.title):
            receiver = Receiver(sender, stage, update)
            with receiver.receiving():
                if stage.tasks:
                    self._write(stage, _from_tasks(stage, calls), calls[-1])
                if stage.streams:
                    self._write(stage, _from_streams(stage, calls), None)
            receiver.check_no_row_is_lost()
            receiver.run_empty_blocks()

    def _write(self, stage: Stage, dataset: Dataset, last: "_Call | None") -> None:
        dataset.set_name(f"{self._prefix}_{stage.name}")
        sink = _Sink(last if last and last.step.is_write else None)
        dataset.write_datasink(sink, ray_remote_args=dict(_TASK_OPTIONS))


def map_tables(
    name: str, function: Callable[[Job], pa.Table], jobs: Sequence[Job]
) -> Iterator[pa.Table]:
    """Yield the rows of `function(job)` for each job, in any order, by way of a Dataset."""

    def read(job: Job) -> Iterator[pa.Table]:
        yield function(job)

    _wake_cluster(len(jobs))
    with ray_errors(name):
        dataset = read_tables(name, [partial(read, job) for job in jobs], **_TASK_OPTIONS)
        dataset.set_name(name)
        yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow")


@contextmanager
def ray_errors(title: str) -> Iterator[None]:
    """Turn a failure of Ray Data into one RaytrainError, and keep its log off the screen."""
    try:
        with silenced("ray.data"), warnings.catch_warnings():
            # A task that reads a piece of a table in memory carries its rows.
            warnings.filterwarnings("ignore", "The serialized size of your read function")
            yield
    except RayTaskError as error:
        if isinstance(error.cause, RaytrainError | OSError):
            raise error.cause from None
        if isinstance(error.cause, RayError):
            raise _cluster_error(title, error.cause) from None
        raise
    except (RayError, ExecutionTimeoutError) as error:
        raise _cluster_error(title, error) from None


def _cluster_error(title: str, error: Exception) -> ClusterError:
    cause = str(error).strip().partition("\n")[0]
    return ClusterError(f"Ray could not finish the stage {title!r}: {cause}")


@dataclass(frozen=True)
class _Call:
    """A step as Ray's tasks run it, on tables that have the column _KEY."""

    sender: Sender
    index: int
    step: Step

    def on_block(self, key: int, block: Any) -> pa.Table:
        tune_allocator()
        return self.sender.call(self.index, self.step, key, block)

    def on_tasks(self, tasks: Iterable[ReadTask]) -> Iterator[pa.Table]:
        for task in tasks:
            yield _with_key(self.on_block(task.key, task), task.key)

    def on_table(self, table: pa.Table) -> Iterator[pa.Table]:
        """Apply the step to each of the blocks that Ray has joined into `table`."""
        column = self.step.shuffle.column if self.step.shuffle else _KEY
        for key, rows in split_by(table, column):
            rows = rows.drop_columns([_KEY] if _KEY in rows.column_names else [])
            yield _with_key(self.on_block(key, rows), key)


def _with_key(rows: pa.Table, key: int) -> pa.Table:
    return rows.append_column(_KEY, pa.array(np.full(len(rows), key, np.int64)))


def _from_tasks(stage: Stage, calls: Sequence[_Call]) -> Dataset:
    """Return the Dataset of a stage's tasks, with all its steps but the write."""
    read, *later = calls
    batches = _batches(stage.tasks, _cpus())
    dataset = read_tables(
        "Rows", [partial(read.on_tasks, tasks) for tasks in batches], **_TASK_OPTIONS
    )
    dataset.context.target_max_block_size = None  # Ray must not cut a block in two.
    for call in later:
        function = named(call.step.name, call.on_table)
        if shuffle := call.step.shuffle:
            partitions = min(len(shuffle.keys), _MOST_PARTITIONS)
            _configure_shuffle(dataset.context, partitions)
            groups = dataset.groupby(shuffle.column, num_partitions=partitions)
            dataset = groups.map_groups(function, batch_format="pyarrow")
        elif not call.step.is_write:
            dataset = dataset.map_batches(
                function, batch_size=None, batch_format="pyarrow", **_TASK_OPTIONS
            )
    return dataset


def _configure_shuffle(context: DataContext, partitions: int) -> None:
    # This one runs as tasks, so Ray spills its shards and makes lost ones again.
    context.shuffle_strategy = ShuffleStrategy.SHUFFLE_V2
    context.use_disk_based_hash_shuffle = False
    # A map task makes a shard for each partition. Ray keeps small objects in the driver's memory.
    batch_bytes = max(partitions * _SHUFFLE_SHARD_BYTES, _LEAST_SHUFFLE_BATCH_BYTES)
    context.shuffle_input_batch_bytes = batch_bytes


def _from_streams(stage: Stage, calls: Sequence[_Call]) -> Dataset:
    """Return a Dataset in which a task for each stream feeds the tasks that run the steps.

    Ray passes on a stream's chunks as they come only under a limit on the size of blocks, by
    which it also cuts them. So one task runs all the steps, the write included.
    """

    def run_steps(chunks: pa.Table) -> Iterator[pa.Table]:
        for chunk in chunks["chunk"]:
            task = block = pickle.loads(chunk.as_buffer())
            for call in calls:
                block = call.on_block(task.key, block)
            yield block

    cpus = _cpus()
    at_once = min(len(stage.streams), max(1, cpus // 2))
    dataset = read_tables(
        "Chunks",
        [partial(_chunks, calls[0].sender, stream) for stream in stage.streams],
        num_cpus=_cpus_for_a_stream(cpus // at_once),
        compute=ray.data.TaskPoolStrategy(size=at_once),
        **_TASK_OPTIONS,
    )
    dataset.context.target_max_block_size = _STREAM_BLOCK_BYTES
    limits = ray.data.ExecutionResources.for_limits(object_store_memory=cpus * _WAITING_BYTES)
    dataset.context.execution_options.resource_limits = limits
    return dataset.map_batches(
        named(stage.name, run_steps), batch_size=None, batch_format="pyarrow", **_TASK_OPTIONS
    )


def _cpus_for_a_stream(share: int) -> int:
    """Return the CPUs to reserve for inflating a stream whose share of the cluster is so many.

    One thread feeds about ten parsers. It reserves none, as with 1 Ray would fuse the stream and
    its parser into one task.
    """
    largest_node = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    return _STREAM_CPUS if share >= 3 * _STREAM_CPUS and largest_node >= _STREAM_CPUS else 0


def _chunks(sender: Sender, stream: Stream) -> Iterator[pa.Table]:
    """Yield a table of one row for each of a stream's tasks, which holds a chunk of the file."""
    tune_allocator()
    threads = int(ray.get_runtime_context().get_assigned_resources().get("CPU", 0))
    try:
        for task in stream(max(1, threads)):
            content = pa.py_buffer(pickle.dumps(task))
            offsets = pa.py_buffer(np.array([0, len(content)], np.int64))
            chunk = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, content])
            yield pa.table({"chunk": chunk})
    except (RaytrainError, OSError) as error:
        sender.fail(error)


class _Sink(Datasink[None]):
    """Gives each block to a stage's write step. Without one, it drops the rows."""

    def __init__(self, call: _Call | None) -> None:
        self._call = call

    @property
    def min_bytes_per_write(self) -> int:
        """This also keeps Ray from fusing the step before, whose rows it would then not count."""
        return _WRITE_BYTES

    def write(self, blocks: Iterable[pa.Table], ctx: Any) -> None:
        for table in blocks:
            if self._call and len(table):
                list(self._call.on_table(table))


def _batches(tasks: Sequence[ReadTask], cpus: int) -> Iterator[Sequence[ReadTask]]:
    """Give Ray's early tasks several blocks and the last ones one: a CPU idles between tasks."""
    while tasks:
        size = min(_MOST_BLOCKS_A_TASK, math.ceil(len(tasks) / (1.5 * cpus)))
        yield tasks[:size]
        tasks = tasks[size:]


def _wake_cluster(tasks: int) -> None:
    """Start the first workers with plain tasks. Ray Data asks only for kinds that are up."""
    if ray.cluster_resources().get("CPU"):
        return
    progress.say("Waiting for the cluster to start workers")
    without_gpus = sum(
        kind.get("CPU", 0) * count for kind, count in node_types() if not kind.get("GPU")
    )
    nothing = ray.remote(lambda: None)
    ray.wait([nothing.remote() for _ in range(max(1, min(tasks, int(without_gpus))))])


def _cpus() -> int:
    possible = sum(resources.get("CPU", 0) * count for resources, count in node_types())
    return max(1, int(ray.cluster_resources().get("CPU", 0)), int(possible))
