"""What the parsers of text files have in common: lines of bytes, and the `Parser` protocol."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

RECORD_LIMIT = 2 << 20
# A parser needs tens of bytes for every line, separator and quote, however short the records are.
# Parsing a block at a time bounds that memory.
BLOCK_BYTES = 4 << 20
BLOCK_LINES = 1 << 17

NEWLINE = ord("\n")
WHITESPACE = b" \t\r\n"

# Scanning in steps that fit the CPU's cache is twice as fast as scanning all at once.
SCAN_BYTES = 1 << 18

Offsets = NDArray[np.int64]
ByteArray = NDArray[np.uint8]
Mask = NDArray[np.bool_]


def decode(data: bytes) -> str:
    """Decode UTF-8, with U+FFFD in place of invalid bytes."""
    return data.decode("utf-8", "replace")


def is_utf8(data: bytes) -> bool:
    """Return whether `data` is valid UTF-8, without decoding it."""
    try:
        slices(data, np.array([0, len(data)])).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def find_all(data: bytes | ByteArray, *values: int) -> Offsets:
    """Return the sorted offsets of the bytes that equal one of `values`."""
    array = np.frombuffer(data, np.uint8)
    found = [np.empty(0, np.int64)]
    for start in range(0, len(array), SCAN_BYTES):
        part = array[start : start + SCAN_BYTES]
        matches = part == values[0]
        for value in values[1:]:
            matches |= part == value
        found.append(start + np.flatnonzero(matches))
    return np.concatenate(found)


def count_newlines(data: bytes, start: int = 0, stop: int | None = None) -> int:
    """Count the newlines in `data[start:stop]`, several times faster than `bytes.count`."""
    array = np.frombuffer(data, np.uint8)[start:stop]
    parts = (array[at : at + SCAN_BYTES] for at in range(0, len(array), SCAN_BYTES))
    return sum(int(np.count_nonzero(part == NEWLINE)) for part in parts)


def skip_blank_lines(data: bytes, start: int, filler: bytes) -> int:
    """Return the offset after the whole lines from `start` on that hold only `filler` bytes."""
    run = re.compile(b"[%s]*" % re.escape(filler)).match(data, start)
    assert run is not None
    return max(start, data.rfind(b"\n", start, run.end()) + 1)


def slices(text: bytes, bounds: Offsets) -> pa.Array:
    """Return the parts of UTF-8 `text` between consecutive `bounds`, without copying it."""
    count = len(bounds) - 1
    return pa.LargeStringArray.from_buffers(count, pa.py_buffer(bounds), pa.py_buffer(text))


@dataclass(frozen=True)
class Lines:
    """Bytes of a text file, indexed by line from 0."""

    data: bytes

    @cached_property
    def bounds(self) -> Offsets:
        """The offset at which each line starts, then the offset at which the last one ends."""
        bounds = np.concatenate([[0], find_all(self.data, NEWLINE) + 1])
        if bounds[-1] < len(self.data):
            return np.append(bounds, len(self.data))
        return bounds

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def between(self, first: int, stop: int) -> bytes:
        """Return the lines from `first` up to, but not including, `stop`."""
        return self.data[self.bounds[first] : self.bounds[stop]]

    def series(self) -> pl.Series:
        """Return each line as a string without its newline. The bytes must be valid UTF-8."""
        return pl.Series(slices(self.data, self.bounds)).str.strip_suffix("\n")

    def as_utf8(self) -> "Lines":
        """Return the same lines with U+FFFD for invalid bytes, or this object if it has none."""
        if is_utf8(self.data):
            return self
        return Lines(decode(self.data).encode())


class Parser(Protocol):
    """Splits text of one syntax into records and fields."""

    @property
    def filler(self) -> bytes:
        """The bytes that a blank line may consist of."""

    @property
    def block_bytes(self) -> int:
        """The most text to parse at once."""

    def next_record(self, window: bytes, at: int) -> int | None:
        """Return the offset of the first record that starts after `at`, if there is one.

        `window` reaches RECORD_LIMIT to either side of `at`, or to the file's ends, and need not
        start at a record.
        """

    def parse(self, lines: Lines, columns: Sequence[str]) -> pl.DataFrame:
        """Parse whole records of valid UTF-8 into one row each.

        A row has `columns` as strings, POSITION (the record's first line, from 0) and PROBLEM.
        """


@dataclass(frozen=True)
class Layout:
    """The syntax and columns of a text file, as recognised from its first lines."""

    parser: Parser
    family: str
    """One of "table", "json" and "snap"."""
    syntax: str
    """The syntax as `inspect` names it, such as "CSV with semicolons"."""
    names: Sequence[str]
    header_lines: int = 0
    """The number of lines before the first record: any titles and the header."""
    implied: dict[str, str] = field(default_factory=dict)
    """Role -> column, for a file without a header."""
