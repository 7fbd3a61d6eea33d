"""Running a stage's function over pieces or buckets: on Ray Data, or on this process's threads."""

import logging
import os
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from raytrain import progress
from raytrain.errors import RaytrainError

Job = TypeVar("Job")
Stream = TypeVar("Stream")
Result = TypeVar("Result")


class Runner:
    """Runs jobs on threads, which Arrow, Polars and NumPy keep busy. Results come in no promised order."""

    def map(self, title: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        return _counted(title, len(jobs), self._run(function, jobs, None, ()))

    def map_streams(
        self,
        title: str,
        function: Callable[[Job], Result],
        jobs: Sequence[Job],
        unpack: Callable[[Stream], Iterable[Job]],
        streams: Sequence[Stream],
    ) -> Iterator[Result]:
        """As `map`, with further jobs that `unpack` draws from each stream, no faster than they are done."""
        return _counted(title, None if streams else len(jobs), self._run(function, jobs, unpack, streams))

    def _run(self, function: Any, jobs: Sequence[Any], unpack: Any, streams: Sequence[Any]) -> Iterator[Any]:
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
    """Runs each job as a task of Ray Data. Only small results come back: the rows go through files."""

    def _run(self, function: Any, jobs: Sequence[Any], unpack: Any, streams: Sequence[Any]) -> Iterator[Any]:
        import ray

        task = _batch_function(lambda job: [function(job)])
        if jobs:
            yield from _results(_dataset(jobs).map_batches(task, batch_size=None, batch_format="pyarrow"))
        if streams:
            # Asking for no CPU keeps Ray from fusing the two steps into one task, and leaves all cores to the second.
            pool = ray.data.TaskPoolStrategy(size=max(1, int(ray.cluster_resources().get("CPU", 1)) // 2))
            unpacked = _dataset(streams).map_batches(
                _batch_function(unpack), batch_size=None, batch_format="pyarrow", num_cpus=0, compute=pool
            )
            yield from _results(unpacked.map_batches(task, batch_size=None, batch_format="pyarrow"))


def _dataset(jobs: Sequence[Any]) -> Any:
    import ray.data  # Before the next line, as it sets up its loggers.

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    dataset = ray.data.from_items([{"value": pickle.dumps(job)} for job in jobs], override_num_blocks=len(jobs))
    dataset.context.target_max_block_size = 1  # A block for each job, so that none waits for the next.
    dataset.context.enable_progress_bars = False
    return dataset


def _batch_function(function: Callable[[Any], Iterable[Any]]) -> Callable[[Any], Iterator[Any]]:
    from ray import cloudpickle

    sealed = cloudpickle.dumps(function)

    def run(batch: Any) -> Iterator[Any]:
        # A task has one CPU, and Polars reads this when it is first imported: hence the sealed function.
        os.environ.setdefault("POLARS_MAX_THREADS", "1")
        import pyarrow as pa

        def row(value: Any) -> Any:
            return pa.table({"value": pa.array([pickle.dumps(value)], pa.large_binary())})

        try:
            for job in map(pickle.loads, batch["value"].to_pylist()):
                yield from map(row, [job] if isinstance(job, RaytrainError) else pickle.loads(sealed)(job))
        except RaytrainError as error:  # As a value, it reaches the user without Ray's tracebacks.
            yield row(error)

    return run


def _results(dataset: Any) -> Iterator[Any]:
    for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for result in map(pickle.loads, batch["value"].to_pylist()):
            if isinstance(result, RaytrainError):
                raise result
            yield result


def _counted(title: str, total: int | None, results: Iterator[Result]) -> Iterator[Result]:
    with progress.bar(title, total) as update:
        for done, result in enumerate(results, 1):
            update(done, "")
            yield result
