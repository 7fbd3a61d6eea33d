"""This process's settings and children, for the length of a block."""

import logging
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables. Afterwards undo that, and whatever else the block has set."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def silenced(logger_name: str) -> Iterator[None]:
    """Keep a library's logger quiet. Import the library first, as that may set its level."""
    logger = logging.getLogger(logger_name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def restoring_handler(signal_number: int) -> Iterator[None]:
    """Put a signal's handler back afterwards, if the block has replaced it."""
    handler = signal.getsignal(signal_number)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal_number, handler)


@contextmanager
def mortal_process_group() -> Iterator[int]:
    """Yield the id of a new process group, which is killed when the block or this process ends."""
    # The shell's input ends when this process does, even by `kill -9`.
    command = ["/bin/sh", "-c", "read line; kill -s KILL 0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as leader:
        try:
            yield leader.pid
        finally:
            os.killpg(leader.pid, signal.SIGKILL)
