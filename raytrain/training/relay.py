"""Carrying a job's progress from its first worker to the user's terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from raytrain.io import progress
from raytrain.io.paths import StoragePath
from raytrain.io.polling import every
from raytrain.training.job import Listener

_PERIOD = 0.5  # Seconds.
_LOG_PERIOD = 10.0


@contextmanager
def display(title: str, epochs: int) -> Iterator[Listener]:
    """A bar on a terminal; in a log, a line now and then."""
    logged = time.monotonic()

    def listen(event: dict[str, Any]) -> None:
        nonlocal logged
        if "message" in event:
            progress.say(event["message"])
            return
        note = f"validation RMSE {event['valid_rmse']:.4f}"
        update(event["epoch"], note)
        if not progress.console.is_terminal and time.monotonic() > logged + _LOG_PERIOD:
            progress.say(f"Epoch {event['epoch']}: {note}")
            logged = time.monotonic()

    with progress.bar(title, epochs) as update:
        yield listen


class Sender:
    """Leaves the latest news in a file, which every node can reach. News that is lost does no harm."""

    def __init__(self, file: StoragePath) -> None:
        self.file, self.sent = file, 0.0
        self.news: dict[str, Any] = {"messages": [], "epoch": None}

    def __call__(self, event: dict[str, Any]) -> None:
        if "message" in event:
            self.news["messages"].append(event["message"])
        elif time.monotonic() < self.sent + _PERIOD:
            return
        else:
            self.news["epoch"] = event
        with suppress(OSError):
            self.file.write_json(self.news)
        self.sent = time.monotonic()


@contextmanager
def receiving(file: StoragePath, listen: Listener) -> Iterator[None]:
    heard = set()

    def poll() -> None:
        with suppress(OSError, ValueError):
            news = file.read_json()
            for message in [text for text in news["messages"] if text not in heard]:
                heard.add(message)
                listen({"message": message})
            if news["epoch"]:
                listen(news["epoch"])

    try:
        with every(_PERIOD, poll):
            yield
    finally:
        poll()
