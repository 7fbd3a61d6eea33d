"""What every reader produces, and the shapes that readers share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from raytrain.errors import RaytrainError

SCHEMA = pa.schema(
    [
        ("user", pa.large_string()),
        ("item", pa.large_string()),
        ("rating", pa.float32()),
        ("time", pa.int64()),
        ("text", pa.large_string()),
        ("split", pa.large_string()),
        (
            "aspects",
            pa.list_(pa.struct([("aspect", pa.large_string()), ("sentiment", pa.float32())])),
        ),
        ("place", pa.int64()),
    ]
)
SKIPPED_SCHEMA = pa.schema(
    [(name, pa.large_string()) for name in ("file", "place", "reason", "content")]
)

PIECE_BYTES = 32 << 20
CONTENT_CHARACTERS = 300

# Beside the file's own columns, a parser gives each row its position in the piece and, if it is broken, the reason.
POSITION = "raytrain:position"
PROBLEM = "raytrain:problem"


class NoReviewsError(RaytrainError):
    """A file that holds something else, or nothing. Among the files of a folder, it is passed over."""


@dataclass(frozen=True)
class Batch:
    reviews: pa.Table
    skipped: pa.Table
    filtered: int


class Piece(Protocol):
    """A part of a source that one task reads. It can be pickled."""

    def read(self) -> Batch: ...


class Source(Protocol):
    """One file or table. It can be pickled."""

    @property
    def name(self) -> str: ...

    @property
    def format(self) -> str: ...

    @property
    def columns(self) -> dict[str, str]:
        """The column that each role is read from."""

    @property
    def size(self) -> int:
        """Bytes; an estimate, once inflated."""

    @property
    def is_stream(self) -> bool:
        """Whether `pieces` reads the whole file and its pieces carry their content."""

    def pieces(self, piece_bytes: int = PIECE_BYTES) -> Iterator[Piece]: ...
