"""Running stages on this process's threads, which Arrow, Polars and NumPy keep busy."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from raytrain.distributed.stages import Shuffle, Stage, Step, split_by
from raytrain.io import progress
from raytrain.ops.allocator import tune_allocator

Job = TypeVar("Job")
Result = TypeVar("Result")

MOST_THREADS = 8


class ThreadEngine:
    """Runs stages without Ray. A shuffle holds its rows in memory."""

    def run(self, stage: Stage) -> None:
        """Run a stage to its end."""
        tune_allocator()
        tasks = chain(stage.tasks, *(stream(_threads() // 2) for stream in stage.streams))
        blocks: Iterable[tuple[int, Any]] = ((task.key, task) for task in tasks)
        calls = 0
        with progress.bar(stage.title, stage.calls()) as update:
            for steps, shuffle in _between_shuffles(stage.steps):
                parts: dict[int, list[pa.Table]] = {}
                with closing(thread_map(partial(_run_steps, steps, shuffle), blocks)) as results:
                    for result in results:
                        for step, report in zip(steps, result.reports, strict=True):
                            if step.on_report:
                                step.on_report(report)
                        for key, rows in result.parts:
                            parts.setdefault(key, []).append(rows)
                        calls += len(steps)
                        update(calls, "")
                if shuffle:
                    blocks = _groups(shuffle, parts, result.schema)


def thread_map(
    function: Callable[[Job], Result], jobs: Iterable[Job]
) -> Generator[Result, None, None]:
    """Yield `function(job)` for each job in order. Jobs are drawn only as threads become free."""
    threads = _threads()
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            waiting.append(pool.submit(function, job))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _threads() -> int:
    return min(MOST_THREADS, os.cpu_count() or 1)


class _BlockResult(NamedTuple):
    reports: list[Any]
    """One for each step."""
    parts: list[tuple[int, pa.Table]]
    """The rows for each key of the next shuffle."""
    schema: pa.Schema


def _between_shuffles(steps: Sequence[Step]) -> Iterator[tuple[list[Step], Shuffle | None]]:
    """Yield each run of steps that a block goes through alone, and the shuffle that ends it."""
    run: list[Step] = []
    for step in steps:
        if step.shuffle:
            yield run, step.shuffle
            run = []
        run.append(step)
    yield run, None


def _run_steps(
    steps: Sequence[Step], shuffle: Shuffle | None, block: tuple[int, Any]
) -> _BlockResult:
    key, rows = block
    reports = []
    for step in steps:
        rows, report = step(key, rows)
        reports.append(report)
    parts = []
    if shuffle:
        keys = rows[shuffle.column].to_numpy()
        if (keys[:-1] > keys[1:]).any():
            rows = rows.take(np.argsort(keys, kind="stable"))
        parts = list(split_by(rows, shuffle.column))
    return _BlockResult(reports, parts, rows.schema)


def _groups(
    shuffle: Shuffle, parts: dict[int, list[pa.Table]], schema: pa.Schema
) -> Iterator[tuple[int, pa.Table]]:
    for key in shuffle.keys:
        yield key, pa.concat_tables(parts.pop(key, None) or [schema.empty_table()])
