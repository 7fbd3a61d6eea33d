"""What the parsers of text files have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

RECORD_LIMIT = 2 << 20
NEWLINE, RETURN = 10, 13

Offsets = NDArray[np.int64]


def decode(data: bytes) -> str:
    return data.decode("utf-8", "replace")


@dataclass(frozen=True)
class Lines:
    """Whole records of a text file."""

    data: bytes

    @cached_property
    def bounds(self) -> Offsets:
        """Where each line starts, and where the last one ends."""
        ends = np.flatnonzero(np.frombuffer(self.data, np.uint8) == NEWLINE) + 1
        last = [len(self.data)] if self.data and not self.data.endswith(b"\n") else []
        return np.concatenate([[0], ends, np.array(last, np.int64)])

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def between(self, first: int, stop: int) -> bytes:
        return self.data[self.bounds[first] : self.bounds[stop]]

    def series(self) -> pl.Series:
        return pl.Series([decode(self.data)]).str.split("\n")[0].head(len(self))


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
