"""Running a stage's function over its jobs: on Ray Data, or on this process's threads."""

import logging
import math
import os
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar

import pyarrow as pa

from raytrain.distributed.nodes import node_types
from raytrain.errors import RaytrainError
from raytrain.io import progress
from raytrain.io.paths import StoragePath

Job = TypeVar("Job")
Stream = TypeVar("Stream")
Result = TypeVar("Result")

WAITING_BYTES = 256 << 20  # For each CPU.
_JOBS_A_TASK = 8


class Runner:
    """Runs jobs on threads, which Arrow, Polars and NumPy keep busy."""

    def map(
        self, title: str, function: Callable[[Job], Result], jobs: Sequence[Job]
    ) -> Iterator[Result]:
        """Yield `function(job)` for each job, in any order, under a progress bar."""
        return _counted(title, len(jobs), self._run(function, jobs, None, ()))

    def map_streams(
        self,
        title: str,
        function: Callable[[Job], Result],
        jobs: Sequence[Job],
        unpack: Callable[[Stream], Iterable[Job]],
        streams: Sequence[Stream],
    ) -> Iterator[Result]:
        """Like `map`, with more jobs that `unpack` draws from each stream as they are needed."""
        total = None if streams else len(jobs)
        return _counted(title, total, self._run(function, jobs, unpack, streams))

    def _run(
        self, function: Any, jobs: Sequence[Any], unpack: Any, streams: Sequence[Any]
    ) -> Iterator[Any]:
        threads = min(8, os.cpu_count() or 1)
        pool = ThreadPoolExecutor(threads)
        waiting: deque[Future[Any]] = deque()
        try:
            for group in (jobs, *(unpack(stream) for stream in streams)):
                for job in group:
                    waiting.append(pool.submit(function, job))
                    if len(waiting) > threads:
                        yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


class RayRunner(Runner):
    """Runs jobs as tasks of Ray Data. Only small results come back: the rows go through files.

    After a failure, the file `halt` tells the remaining tasks to do nothing, and the driver waits
    for them. Otherwise they would go on writing into a folder that is being removed. Tasks that
    write nothing need no such file.
    """

    def __init__(self, halt: StoragePath | None = None) -> None:
        self._halt = halt
        self._is_warm = False

    def _run(
        self, function: Any, jobs: Sequence[Any], unpack: Any, streams: Sequence[Any]
    ) -> Iterator[Any]:
        import ray

        def work(job: Any) -> list[Any]:
            return [function(job)]

        if jobs or streams:
            _wake_cluster(len(jobs) + len(streams))
        if not self._is_warm:
            _warm_workers(getattr(function, "func", function).__module__, len(jobs) + len(streams))
            self._is_warm = True
        if jobs:
            yield from self._results(self._apply(work, _dataset(_grouped(jobs, _cpus()))))
        if streams:
            # Asking for no CPU keeps Ray from fusing the two steps into one task, and leaves all
            # cores to the second.
            readers = min(len(streams), max(1, _cpus() // 2))
            each = _dataset([[stream] for stream in streams])
            unpacked = self._apply(
                unpack, each, num_cpus=0, compute=ray.data.TaskPoolStrategy(size=readers)
            )
            yield from self._results(self._apply(work, unpacked))

    def _apply(self, function: Callable[[Any], Iterable[Any]], dataset: Any, **options: Any) -> Any:
        from ray import cloudpickle

        pickled_function = cloudpickle.dumps(function)
        halt = self._halt

        def run(batch: pa.Table) -> Iterator[pa.Table]:
            _use_one_thread()  # Before unpickling the function, which imports Polars.
            apply = pickle.loads(pickled_function)
            try:
                for job in _values(batch):
                    if halt and halt.exists():
                        return
                    results = [job] if isinstance(job, Exception) else apply(job)
                    for result in results:
                        yield _block(result)
                        if halt and halt.exists():
                            return
            except (RaytrainError, OSError) as error:
                yield _block(error)  # As a value, it reaches the user without Ray's tracebacks.

        return dataset.map_batches(run, batch_size=None, batch_format="pyarrow", **options)

    def _results(self, dataset: Any) -> Iterator[Any]:
        options = {"batch_size": None, "batch_format": "pyarrow", "prefetch_batches": 0}
        batches = iter(dataset.iter_batches(**options))
        for batch in batches:
            for result in _values(batch):
                if isinstance(result, Exception):
                    self._halt_and_drain(batches)
                    raise result
                yield result

    def _halt_and_drain(self, batches: Iterator[pa.Table]) -> None:
        if self._halt:
            with suppress(OSError):  # Storage that takes no more writes halts the tasks as well.
                self._halt.write_bytes(b"")
                deque(batches, maxlen=0)


def _use_one_thread() -> None:
    """A task has one CPU. Polars reads this when it is first imported."""
    os.environ.setdefault("POLARS_MAX_THREADS", "1")


def _warm_workers(module: str, tasks: int) -> None:
    """Have the workers do their imports now, while Ray Data sets itself up here."""
    import ray

    def warm() -> None:
        _use_one_thread()
        import_module("ray.data")
        import_module(module)

    for _ in range(min(tasks, int(ray.available_resources().get("CPU", 0)))):
        ray.remote(warm).remote()


def _wake_cluster(tasks: int) -> None:
    """Start the first workers with plain tasks. Ray Data asks only for kinds that are up."""
    import ray

    if ray.cluster_resources().get("CPU"):
        return
    progress.say("Waiting for the cluster to start workers")
    without_gpus = sum(
        kind.get("CPU", 0) * count for kind, count in node_types() if not kind.get("GPU")
    )
    nothing = ray.remote(lambda: None)
    ray.wait([nothing.remote() for _ in range(max(1, min(tasks, int(without_gpus))))])


def _grouped(jobs: Sequence[Job], cpus: int) -> Iterator[Sequence[Job]]:
    """Give early tasks several jobs and the last ones one, as a CPU idles 0.1 s between tasks."""
    while jobs:
        size = min(_JOBS_A_TASK, math.ceil(len(jobs) / (1.5 * cpus)))
        yield jobs[:size]
        jobs = jobs[size:]


def _dataset(tasks: Iterable[Sequence[Any]]) -> Any:
    import ray.data  # Before the next line, as it sets up its loggers.

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    dataset = ray.data.from_arrow([_block(*jobs) for jobs in tasks])
    # A block for each result, so that none waits for the next.
    dataset.context.target_max_block_size = 1
    dataset.context.enable_progress_bars = False
    # By default an inflating stream may run gigabytes ahead of the parsers.
    waiting = _cpus() * WAITING_BYTES
    dataset.context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        object_store_memory=waiting
    )
    return dataset


def _block(*values: Any) -> pa.Table:
    return pa.table({"value": pa.array(map(pickle.dumps, values), pa.large_binary())})


def _values(block: pa.Table) -> Iterator[Any]:
    return map(pickle.loads, block["value"].to_pylist())


def _cpus() -> int:
    import ray

    possible = sum(resources.get("CPU", 0) * count for resources, count in node_types())
    return max(1, int(ray.cluster_resources().get("CPU", 0)), int(possible))


def _counted(title: str, total: int | None, results: Iterator[Result]) -> Iterator[Result]:
    with progress.bar(title, total) as update:
        for done, result in enumerate(results, 1):
            update(done, "")
            yield result
