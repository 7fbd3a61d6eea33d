"""Carrying a job's progress from its first worker to the user's terminal."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from raytrain.io import progress
from raytrain.io.paths import StoragePath
from raytrain.io.polling import every
from raytrain.models.tasks import Task

Event = dict[str, Any]  # An epoch's row of the history, or {"message": text}.
Listener = Callable[[Event], None]

_POLL_SECONDS = 0.5
_LOG_SECONDS = 10.0


@contextmanager
def display(task: Task, epochs: int) -> Iterator[Listener]:
    """Yield a listener that draws a bar on a terminal, and writes a line now and then to a log."""
    last_logged = time.monotonic()

    def listen(event: Event) -> None:
        nonlocal last_logged
        if "message" in event:
            progress.say(event["message"])
            return
        note = f"validation {task.label} {event[task.valid_key]:.4f}"
        update(event["epoch"], note)
        if not progress.console.is_terminal and time.monotonic() > last_logged + _LOG_SECONDS:
            progress.say(f"Epoch {event['epoch']}: {note}")
            last_logged = time.monotonic()

    with progress.bar("Epoch", epochs) as update:
        yield listen


class Sender:
    """A listener that leaves the latest events in a file, which every node can reach."""

    def __init__(self, file: StoragePath) -> None:
        self.file = file
        self.last_sent = 0.0
        self.latest: dict[str, Any] = {"messages": [], "epoch": None}

    def __call__(self, event: Event) -> None:
        if "message" in event:
            self.latest["messages"].append(event["message"])
        elif time.monotonic() < self.last_sent + _POLL_SECONDS:
            return
        else:
            self.latest["epoch"] = event
        with suppress(OSError):  # A lost event does no harm.
            self.file.write_json(self.latest)
        self.last_sent = time.monotonic()


@contextmanager
def receiving(file: StoragePath, listen: Listener) -> Iterator[None]:
    """Pass what a Sender writes to `file` on to `listen`, for as long as the block runs."""
    heard = set()

    def poll() -> None:
        with suppress(OSError, ValueError):
            latest = file.read_json()
            for message in latest["messages"]:
                if message not in heard:
                    heard.add(message)
                    listen({"message": message})
            if latest["epoch"]:
                listen(latest["epoch"])

    try:
        with every(_POLL_SECONDS, poll):
            yield
    finally:
        poll()
