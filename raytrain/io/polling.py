"""Doing something now and then, while other work goes on."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def every(seconds: float, action: Callable[[], None], grace: float | None = 5.0) -> Iterator[None]:
    """Repeat `action` on a thread until the block ends.

    A last call that takes longer than `grace` seconds is left behind. With None, it is awaited.
    """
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
        thread.join(grace)
