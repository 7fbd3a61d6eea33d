"""Inflating gzip: on one thread with ISA-L, or on many with rapidgzip."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from isal import igzip

# rapidgzip needs over three times the CPU time of ISA-L, so fewer threads would gain nothing.
PARALLEL_FROM_THREADS = 6


def inflate(stream: io.BufferedReader) -> Any:
    """Return a file of the inflated content. It is over twice as fast as zlib."""
    return igzip.GzipFile(fileobj=stream, mode="rb")


@contextmanager
def inflate_in_parallel(stream: io.BufferedReader, threads: int) -> Iterator["_ParallelGzip"]:
    """Yield a file of the inflated content of `stream`, which must be able to seek."""
    import rapidgzip

    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    with rapidgzip.open(stream, parallelization=threads) as file:
        yield _ParallelGzip(file, size)


class _ParallelGzip:
    """Raises for damage what other readers of gzip raise."""

    def __init__(self, file: Any, stored_size: int) -> None:
        self._file = file
        self._stored_bits = 8 * stored_size

    def readinto(self, buffer: Any) -> int:
        try:
            count: int = self._file.readinto(buffer)
        except (RuntimeError, ValueError) as error:
            raise OSError(str(error)) from None
        # rapidgzip takes the last whole block of a truncated file for its end.
        if not count and len(buffer) and self._file.tell_compressed() != self._stored_bits:
            raise EOFError("the compressed data end early")
        return count
