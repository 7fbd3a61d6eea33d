"""The tables that every reader produces, and the types that readers share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import polars as pl
import pyarrow as pa

from raytrain.errors import RaytrainError

_ASPECT = pa.struct([("aspect", pa.large_string()), ("sentiment", pa.float32())])
SCHEMA = pa.schema(
    [
        ("user", pa.large_string()),
        ("item", pa.large_string()),
        ("rating", pa.float32()),
        ("time", pa.int64()),  # Milliseconds since 1970.
        ("text", pa.large_string()),
        ("split", pa.large_string()),
        ("aspects", pa.list_(_ASPECT)),
        ("place", pa.int64()),  # The review's index in its batch.
    ]
)
SKIPPED_SCHEMA = pa.schema(
    [(name, pa.large_string()) for name in ("file", "place", "reason", "content")]
)

PIECE_BYTES = 32 << 20
CONTENT_CHARACTERS = 300

# The two columns that a parser adds to the file's own: a row's position among the lines or rows
# that were parsed, and the reason why it is broken, or null.
POSITION = "raytrain:position"
PROBLEM = "raytrain:problem"


class NoReviewsError(RaytrainError):
    """A file holds something other than reviews, or nothing. In a folder, it is passed over."""


@dataclass(frozen=True)
class ReviewBatch:
    """The result of reading one piece."""

    reviews: pa.Table
    """The rows that were read, in SCHEMA."""
    skipped: pa.Table
    """The rows that were skipped, in SKIPPED_SCHEMA."""
    filtered: int
    """The number of rows that `where` left out."""


@dataclass(frozen=True)
class Preview:
    """The columns and first rows of a source, from which its plan is made."""

    source: str
    family: str
    syntax: str
    names: Sequence[str]
    flat_names: Sequence[str]
    """The columns that hold text, numbers or dates, and so are safe to sample unasked."""
    rows: Callable[[Sequence[str]], pl.DataFrame]
    """Reads the given columns of the first rows, with POSITION and PROBLEM."""
    implied: dict[str, str] = field(default_factory=dict)
    """Role -> column, for a file without a header."""
    may_gain_columns: bool = False
    """Whether later records may have fields that the first ones lack, as in JSON Lines."""


class Piece(Protocol):
    """A part of a source that one task reads. It can be pickled."""

    def read(self) -> ReviewBatch:
        """Parse and convert the piece's rows."""


class Source(Protocol):
    """One file or table. It can be pickled."""

    @property
    def name(self) -> str:
        """The file's path, or the table's name in messages."""

    @property
    def format(self) -> str:
        """The format as `inspect` names it, such as "Amazon 2018 (JSON Lines)"."""

    @property
    def columns(self) -> dict[str, str]:
        """The column that each role is read from."""

    @property
    def size(self) -> int:
        """The size in bytes. For a compressed file, an estimate of its size once inflated."""

    @property
    def is_stream(self) -> bool:
        """Whether `pieces` reads the whole file, and its pieces carry their content."""

    def identity(self) -> list[str]:
        """Return some text that changes if the rows that the source gives may have changed."""

    def pieces(self, piece_bytes: int = PIECE_BYTES) -> Iterator[Piece]:
        """Yield pieces of about `piece_bytes` each, in order."""
