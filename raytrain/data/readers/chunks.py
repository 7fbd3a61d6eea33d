"""Cuts a text file into chunks of whole records, and parses a chunk in blocks of bounded size."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.data.readers.blobs import Blob
from raytrain.data.readers.lines import (
    BLOCK_BYTES,
    BLOCK_LINES,
    RECORD_LIMIT,
    SCAN_BYTES,
    Lines,
    Parser,
    count_newlines,
    skip_blank_lines,
    slices,
)
from raytrain.data.schema import POSITION, PROBLEM
from raytrain.errors import RaytrainError


@dataclass(frozen=True)
class Chunk:
    """Consecutive records of a text file, and where they lie in it."""

    source: str
    data: bytes
    offset: int
    first_line: int | None
    """The line number, from 1. It is unknown to a task that starts in the middle of a file."""
    is_last: bool

    def part(self, start: int, stop: int | None = None) -> "Chunk":
        """Return the chunk for `data[start:stop]`."""
        first_line = self.first_line
        if first_line is not None:
            first_line += count_newlines(self.data, 0, start)
        is_last = self.is_last and (stop is None or stop >= len(self.data))
        return Chunk(self.source, self.data[start:stop], self.offset + start, first_line, is_last)

    def blocks(self, parser: Parser) -> Iterator["TextBlock"]:
        """Yield the records in blocks that are cheap to parse, without blank lines between them."""
        first_line = self.first_line
        done = 0
        while True:
            start = skip_blank_lines(self.data, done, parser.filler)
            if start == len(self.data):
                return
            if first_line is not None:
                first_line += count_newlines(self.data, done, start)
            done = self._block_end(parser, start)
            is_last = self.is_last and done == len(self.data)
            data = self.data[start:done]
            block = TextBlock.of(Chunk(self.source, data, self.offset + start, first_line, is_last))
            yield block
            if first_line is not None:
                first_line += len(block.lines)

    def _block_end(self, parser: Parser, start: int) -> int:
        stop = min(start + parser.block_bytes, len(self.data))
        at = start
        lines = 0
        while at < stop and lines < BLOCK_LINES:
            lines += count_newlines(self.data, at, at + SCAN_BYTES)
            at += SCAN_BYTES
        return _cut(self, parser, at, is_complete=True)


@dataclass(frozen=True)
class TextBlock:
    """A chunk that is small enough to parse at once."""

    chunk: Chunk
    lines: Lines
    """The lines as the file has them."""
    text: Lines
    """The same lines as valid UTF-8."""

    @classmethod
    def of(cls, chunk: Chunk) -> "TextBlock":
        """Index the lines of `chunk`."""
        lines = Lines(chunk.data)
        return cls(chunk, lines, lines.as_utf8())

    def parse(self, parser: Parser, columns: Sequence[str]) -> pl.DataFrame:
        """Return the parser's rows. Raise if a line is too long, or the file ends in a record."""
        source = self.chunk.source
        lengths = np.diff(self.lines.bounds)
        if lengths.max(initial=0) > RECORD_LIMIT:
            raise too_long(source, self.place(int(lengths.argmax())))
        rows = parser.parse(self.text, columns)
        ends_within_line = self.chunk.is_last and not self.chunk.data.endswith(b"\n")
        if ends_within_line and len(rows) and rows[PROBLEM][-1]:
            raise RaytrainError(
                f"{source} is cut short: it ends in the middle of a record, at "
                f"{self.place(len(self.lines) - 1)}; download or copy it again, or remove that line"
            )
        return rows

    def place(self, position: int) -> str:
        """Name one of the block's lines by its line number in the file, or by its byte offset."""
        return self.places(pl.Series([position])).item()

    def places(self, positions: pl.Series) -> pl.Series:
        """Return `place` for each of `positions`."""
        if self.chunk.first_line is not None:
            return "line " + (positions + self.chunk.first_line).cast(pl.String)
        offsets = self.chunk.offset + self.lines.bounds[positions.to_numpy()]
        return "byte " + pl.Series(offsets).cast(pl.String)

    def describe(self, rows: pl.DataFrame, positions: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return the place and the text of those of the block's `rows` that are at `positions`."""
        first_lines = np.append(rows[POSITION].to_numpy(), len(self.text))
        records = slices(self.text.data, self.text.bounds[first_lines])
        chosen = records.take(np.searchsorted(first_lines, positions.to_numpy()))
        return self.places(positions), pl.Series(chosen).str.strip_chars_end()


@dataclass(frozen=True)
class TextFile:
    """A text file whose syntax is known. `start` and `first_line` locate its first record."""

    blob: Blob
    parser: Parser
    start: int
    first_line: int

    def chunks(self, chunk_bytes: int, threads: int = 1) -> Iterator[Chunk]:
        """Yield every record, in chunks of about `chunk_bytes`, in one pass over the file."""
        window_bytes = chunk_bytes + RECORD_LIMIT
        with self.blob.open(threads) as stream:
            _discard(stream, self.start)
            rest = Chunk(str(self.blob), b"", self.start, self.first_line, is_last=False)
            while True:
                window = _refilled(rest, stream, window_bytes)
                if not window.data:
                    return
                end = _cut(window, self.parser, chunk_bytes, is_complete=window.is_last)
                chunk = window.part(0, end)
                rest = window.part(end)
                del window  # Only the two parts stay in memory while the chunk is read.
                yield chunk

    def chunk_at(self, start: int, stop: int) -> Chunk:
        """Return the records of a byte range of a plain file.

        Neighbouring ranges agree on the cut between them, since they look at the same bytes.
        """
        size = self.blob.stored_size
        with self.blob.stored() as file:
            if file.size() != size:
                raise RaytrainError(
                    f"{self.blob} changed while it was being read; wait until it is complete"
                )
            first = self._cut_near(file, start)
            end = self._cut_near(file, stop)
            data = file.read_at(end - first, first)
        first_line = self.first_line if first == self.start else None
        return Chunk(str(self.blob), data, first, first_line, is_last=end == size)

    def _cut_near(self, file: pa.NativeFile, at: int) -> int:
        size = self.blob.stored_size
        if at in (self.start, size):
            return at
        low = max(self.start, at - RECORD_LIMIT)
        high = min(size, at + RECORD_LIMIT)
        data = file.read_at(high - low, low)
        window = Chunk(str(self.blob), data, low, first_line=None, is_last=high == size)
        return low + _cut(window, self.parser, at - low, is_complete=window.is_last)


def past_blank_lines(blob: Blob, head: Chunk, filler: bytes, length: int) -> Chunk:
    """Return `head`, some bytes of `blob`, from its first line that is not blank.

    If the blank lines take up much of it, return the `length` bytes that follow them in the file.
    """
    start = skip_blank_lines(head.data, 0, filler)
    rest = head.part(start)
    if head.is_last or start < len(head.data) // 32:
        return rest
    with blob.open() as stream:
        _discard(stream, head.offset + len(head.data))
        while start and not rest.is_last:
            window = _refilled(rest, stream, length)
            start = skip_blank_lines(window.data, 0, filler)
            rest = window.part(start)
    return rest


def too_long(source: str, place: str) -> RaytrainError:
    """Return the error for a record that exceeds RECORD_LIMIT."""
    return RaytrainError(
        f"{source}: the record at {place} is longer than the limit of {RECORD_LIMIT >> 20} MiB; "
        "remove or shorten it"
    )


def _cut(window: Chunk, parser: Parser, at: int, is_complete: bool) -> int:
    """Return the first boundary between records after `at`.

    `is_complete` says whether the end of `window` is such a boundary.
    """
    size = len(window.data)
    if at >= size:
        return size
    boundary = parser.next_record(window.data, at)
    if boundary is not None:
        return boundary
    if is_complete and size - at <= RECORD_LIMIT:
        return size
    if window.first_line is None:
        raise too_long(window.source, f"byte {window.offset + at}")
    raise too_long(window.source, f"line {window.first_line + count_newlines(window.data, 0, at)}")


def _refilled(chunk: Chunk, stream: io.BufferedReader, length: int) -> Chunk:
    """Return `chunk` extended to `length` bytes from the stream, which is at the chunk's end."""
    data = chunk.data + stream.read(length - len(chunk.data))
    return replace(chunk, data=data, is_last=not stream.peek(1))


def _discard(stream: io.BufferedReader, count: int) -> None:
    for start in range(0, count, BLOCK_BYTES):
        stream.read(min(BLOCK_BYTES, count - start))
