"""A stage of a data pipeline: functions of Arrow tables, which threads or Ray Data can run.

    stage = (
        Stage.read("merge_repeats", read_tasks(load_piece, pieces))
        .map_groups("bucket", range(buckets), merge, on_report=totals.add)
        .write(save_bucket)
    )
    engine.run(stage)

Rows travel in blocks. Each block has an integer key: that of the task that read it, or after
`map_groups` the value that its rows share. Every function is called for every key, with an empty
table if the key has no rows. Ray may call it again after a failure, so it must be repeatable.

Beside its rows a function may return a small *report*. The step's `on_report` gets each once, in
the calling process and in any order. If it raises an exception, the stage stops.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from raytrain.errors import RaytrainError


class Output(NamedTuple):
    """The rows that a function hands to the next step, and its report."""

    rows: pa.Table
    report: Any = None


Transform = Callable[[int, pa.Table], pa.Table | Output]
"""Maps a block's key and its rows to new rows."""
Writer = Callable[[int, pa.Table], Any]
"""Takes a block's key and its rows, and returns a report."""
OnReport = Callable[[Any], None]


class ClusterError(RaytrainError):
    """Ray could not finish a stage. That says nothing about the input or the settings."""


@dataclass(frozen=True)
class ReadTask:
    """Makes the block with this key."""

    key: int
    read: Callable[[], pa.Table | Output]


Stream = Callable[[int], Iterable[ReadTask]]
"""Goes through a file from its start, with so many threads. Its tasks carry their bytes."""


def read_tasks(read: Callable[[int], pa.Table | Output], keys: Iterable[int]) -> list[ReadTask]:
    """Return a task for each key, which calls `read(key)`."""
    return [ReadTask(key, partial(read, key)) for key in keys]


@dataclass(frozen=True)
class Shuffle:
    """Brings together the rows that agree in `column`, whose values are among `keys`."""

    column: str
    keys: Sequence[int]


@dataclass(frozen=True)
class Step:
    """One function of a stage, and the shuffle that comes before it."""

    name: str
    function: Callable[[int, Any], Any]
    on_report: OnReport | None = None
    shuffle: Shuffle | None = None
    is_write: bool = False

    def __call__(self, key: int, block: Any) -> Output:
        """Apply the function. A write passes on the rows that it was given."""
        result = self.function(key, block)
        if self.is_write:
            return Output(block, result)
        return result if isinstance(result, Output) else Output(result)


@dataclass(frozen=True)
class Stage:
    """Some tasks that read blocks of rows, and the steps that the rows then go through."""

    name: str
    tasks: Sequence[ReadTask]
    streams: Sequence[Stream]
    steps: tuple[Step, ...]
    """The first takes a ReadTask, and the others take rows."""

    @classmethod
    def read(
        cls,
        name: str,
        tasks: Sequence[ReadTask],
        streams: Sequence[Stream] = (),
        *,
        on_report: OnReport | None = None,
    ) -> "Stage":
        """Begin a stage. `name` is a Python name. A stage with `streams` can't have a shuffle."""
        return cls(name, tasks, streams, (Step("read", _run_task, on_report),))

    def map(self, function: Transform, *, on_report: OnReport | None = None) -> "Stage":
        """Add a step that transforms each block."""
        return self._then(Step(_name(function), function, on_report))

    def map_groups(
        self,
        column: str,
        keys: Sequence[int],
        function: Transform,
        *,
        on_report: OnReport | None = None,
    ) -> "Stage":
        """Add a shuffle by `column`, and transform each group. Its rows come in any order."""
        assert not self.streams
        return self._then(Step(_name(function), function, on_report, Shuffle(column, keys)))

    def write(self, function: Writer, *, on_report: OnReport | None = None) -> "Stage":
        """Add the last step, which stores each block."""
        return self._then(Step(_name(function), function, on_report, is_write=True))

    @property
    def title(self) -> str:
        """The name as progress bars and messages spell it."""
        return self.name.replace("_", " ").capitalize()

    def keys(self, step: int) -> Sequence[int]:
        """Return the keys of the blocks that reach the step with this index, without streams'."""
        shuffles = [each.shuffle for each in self.steps[: step + 1] if each.shuffle]
        return shuffles[-1].keys if shuffles else [task.key for task in self.tasks]

    def calls(self) -> int | None:
        """Return how many calls the steps get in all, which streams leave unknown."""
        if self.streams:
            return None
        return sum(len(self.keys(step)) for step in range(len(self.steps)))

    def _then(self, step: Step) -> "Stage":
        return replace(self, steps=(*self.steps, step))


class Engine(Protocol):
    """Runs stages."""

    def run(self, stage: Stage) -> None:
        """Run a stage to its end. A function's RaytrainError or OSError is raised here as it is."""


def split_by(rows: pa.Table, column: str) -> Iterator[tuple[int, pa.Table]]:
    """Yield each run of rows that agree in an integer column, with that value."""
    values = rows[column].to_numpy()
    if not len(values):
        return
    starts = np.flatnonzero(values[1:] != values[:-1]) + 1
    for start, stop in pairwise([0, *starts.tolist(), len(values)]):
        yield int(values[start]), rows.slice(start, stop - start)


def _run_task(key: int, task: ReadTask) -> pa.Table | Output:
    return task.read()


def _name(function: Callable[..., Any]) -> str:
    named: Any = getattr(function, "func", function)
    return str(named.__name__).lstrip("_")
