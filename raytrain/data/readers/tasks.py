"""The pieces of some sources, as the tasks and streams that a stage reads."""

from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial

import pyarrow as pa

from raytrain.data.readers.text_sources import TextSource
from raytrain.data.schema import Piece, Source
from raytrain.distributed.stages import Output, ReadTask, Stream

ReadPiece = Callable[[int, Piece], pa.Table | Output]
"""Takes a piece's key and the piece. The keys ascend in the input's order."""

_POSITION_BITS = 32


def source_of(key: int) -> int:
    """Return the number of the source that holds the piece with this key."""
    return key >> _POSITION_BITS


def piece_tasks(
    sources: Mapping[int, tuple[Source, ReadPiece]], piece_bytes: int, done: Container[int] = ()
) -> tuple[list[ReadTask], list[Stream]]:
    """Return the tasks and the streams that read each numbered source with its function.

    The pieces whose keys are in `done` are left out.
    """
    tasks: list[ReadTask] = []
    streams: list[Stream] = []
    for number, (source, read) in sources.items():
        stream = partial(_tasks, number, source, read, piece_bytes, done)
        if source.is_stream:
            streams.append(stream)
        else:
            tasks += stream(1)
    return tasks, streams


def _tasks(
    number: int,
    source: Source,
    read: ReadPiece,
    piece_bytes: int,
    done: Container[int],
    threads: int,
) -> Iterator[ReadTask]:
    if isinstance(source, TextSource):
        pieces = source.pieces(piece_bytes, threads)
    else:
        pieces = source.pieces(piece_bytes)
    for key, piece in enumerate(pieces, number << _POSITION_BITS):
        if key not in done:
            yield ReadTask(key, partial(read, key, piece))
