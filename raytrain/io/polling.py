"""Doing something now and then, while other work goes on."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_GRACE = 5.0  # Seconds.


@contextmanager
def every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Repeat `action` on a thread until the block ends. A last call that hangs is left behind."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(_GRACE)
