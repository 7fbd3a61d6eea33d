"""What the parsers of text files have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Protocol

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

RECORD_LIMIT = 2 << 20
NEWLINE, RETURN = 10, 13

_BLOCK_BYTES = 1 << 18

Offsets = NDArray[np.int64]
Codes = NDArray[np.uint8]


def decode(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def find_all(data: bytes | Codes, *codes: int) -> Offsets:
    """The offsets of the bytes that have one of `codes`. Blocks that stay in the cache make this twice as fast."""
    array, found = np.frombuffer(data, np.uint8), [np.empty(0, np.int64)]
    for start in range(0, len(array), _BLOCK_BYTES):
        block = array[start : start + _BLOCK_BYTES]
        found.append(
            start + np.flatnonzero(reduce(np.logical_or, (block == code for code in codes)))
        )
    return np.concatenate(found)


def slices(text: bytes, bounds: Offsets) -> pa.Array:
    """The parts of sound UTF-8 between `bounds`, without a copy."""
    return pa.LargeStringArray.from_buffers(
        len(bounds) - 1, pa.py_buffer(bounds), pa.py_buffer(text)
    )


@dataclass(frozen=True)
class Lines:
    """Whole records of a text file."""

    data: bytes

    @cached_property
    def bounds(self) -> Offsets:
        """Where each line starts, and where the last one ends."""
        ends = find_all(self.data, NEWLINE) + 1
        last = [len(self.data)] if self.data and not self.data.endswith(b"\n") else []
        return np.concatenate([[0], ends, np.array(last, np.int64)])

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def between(self, first: int, stop: int) -> bytes:
        return self.data[self.bounds[first] : self.bounds[stop]]

    def series(self) -> pl.Series:
        text = Lines(decode(self.data).encode())
        return pl.Series(slices(text.data, text.bounds)).str.strip_suffix("\n")


class Parser(Protocol):
    def next_record(self, window: bytes, at: int) -> int | None:
        """Where the first record after offset `at` starts.

        `window` reaches RECORD_LIMIT to either side of `at`, or to the file's ends, and need not start at a record.
        """

    def parse(self, lines: Lines, columns: Sequence[str]) -> pl.DataFrame:
        """A row for each record: `columns` as text, POSITION (its first line, from 0) and PROBLEM."""


@dataclass(frozen=True)
class Layout:
    """What the head of a text file tells about it."""

    parser: Parser
    family: str
    syntax: str
    names: Sequence[str]
    start: int = 0
    """The offset of the first record, after any title and header."""
    implied: dict[str, str] = field(default_factory=dict)
    """Role -> column, for a file without a header."""
