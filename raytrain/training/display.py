"""Showing a job's epochs to the user."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from raytrain.io import progress
from raytrain.models.tasks import Task
from raytrain.training.trainer import Metrics

ShowEpoch = Callable[[Metrics], None]

_LOG_SECONDS = 10.0


@contextmanager
def epoch_display(task: Task, epochs: int) -> Iterator[ShowEpoch]:
    """Yield a function that shows an epoch: as a bar on a terminal, and now and then in a log."""
    last_logged = time.monotonic()

    def show(metrics: Metrics) -> None:
        nonlocal last_logged
        note = f"validation {task.label} {metrics[task.valid_key]:.4f}"
        update(int(metrics["epoch"]), note)
        if not progress.console.is_terminal and time.monotonic() > last_logged + _LOG_SECONDS:
            progress.say(f"Epoch {metrics['epoch']}: {note}")
            last_logged = time.monotonic()

    with progress.bar("Epoch", epochs) as update:
        yield show
