"""Text files: a plain one is cut into byte ranges, and a compressed one into pieces that carry their bytes."""

import codecs
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.errors import RaytrainError
from raytrain.formats import dialects, jsonlines, snap
from raytrain.formats.blobs import Blob, Head
from raytrain.formats.columns import Need
from raytrain.formats.lines import NEWLINE, RECORD_LIMIT, Layout, Lines, Parser, decode, find_all
from raytrain.formats.planning import Preview, Request, make_plan
from raytrain.formats.plans import Plan
from raytrain.formats.schema import (
    CONTENT_CHARACTERS,
    PIECE_BYTES,
    POSITION,
    PROBLEM,
    Batch,
    NoReviewsError,
    Piece,
)

_SAMPLE_BYTES = 256 << 10
HEAD_BYTES = _SAMPLE_BYTES + RECORD_LIMIT


@dataclass(frozen=True)
class Chunk:
    """Whole records, and where they lie in their file. Counting lines takes a reader that starts at the top."""

    source: str
    data: bytes
    offset: int
    first_line: int | None
    is_last: bool

    def parse(self, parser: Parser, columns: list[str]) -> tuple[Lines, pl.DataFrame]:
        lines = Lines(self.data)
        lengths = np.diff(lines.bounds)
        if lengths.max(initial=0) > RECORD_LIMIT:
            raise _too_long(self.source, self.place(lines, int(lengths.argmax())))
        rows = parser.parse(lines, columns)
        if self.is_last and not self.data.endswith(b"\n") and len(rows) and rows[PROBLEM][-1]:
            raise RaytrainError(
                f"{self.source} is cut short: it ends in the middle of a record, at {self.place(lines, len(lines) - 1)}"
                "; download or copy it again, or remove that line"
            )
        return lines, rows

    def place(self, lines: Lines, number: int) -> str:
        if self.first_line is None:
            return f"byte {self.offset + lines.bounds[number]}"
        return f"line {self.first_line + number}"


@dataclass(frozen=True)
class TextFile:
    blob: Blob
    parser: Parser
    start: int
    first_line: int

    def chunks(self, chunk_bytes: int) -> Iterator[Chunk]:
        """Every record, in one pass."""
        with self.blob.open() as stream:
            stream.read(self.start)
            offset, line, window = self.start, self.first_line, b""
            wanted = chunk_bytes + RECORD_LIMIT
            while window := window + stream.read(wanted - len(window)):
                end = self._cut(window, chunk_bytes, offset, is_end=len(window) < wanted)
                data, window = window[:end], window[end:]
                yield Chunk(
                    str(self.blob), data, offset, line, is_last=not window and not stream.peek(1)
                )
                offset, line = offset + end, line + len(find_all(data, NEWLINE))

    def chunk_at(self, start: int, stop: int) -> Chunk:
        """The records of a byte range. Neighbouring ranges find the same cut, since they look at the same bytes."""
        size = self.blob.stored_size
        with self.blob.stored() as file:
            if file.size() != size:
                raise RaytrainError(
                    f"{self.blob} changed while it was being read; wait until it is complete"
                )
            first, end = (self._cut_near(file, at) for at in (start, stop))
            data = file.read_at(end - first, first)
        return Chunk(
            str(self.blob),
            data,
            first,
            self.first_line if first == self.start else None,
            is_last=end == size,
        )

    def _cut_near(self, file: pa.NativeFile, at: int) -> int:
        size = self.blob.stored_size
        if at in (self.start, size):
            return at
        low, high = max(self.start, at - RECORD_LIMIT), min(size, at + RECORD_LIMIT)
        return low + self._cut(file.read_at(high - low, low), at - low, low, is_end=high == size)

    def _cut(self, window: bytes, at: int, offset: int, is_end: bool) -> int:
        cut = self.parser.next_record(window, at) if at < len(window) else None
        if cut is None and (not is_end or len(window) - at > RECORD_LIMIT):
            raise _too_long(str(self.blob), f"byte {offset + at}")
        return len(window) if cut is None else cut


@dataclass(frozen=True)
class CarriedPiece:
    chunk: Chunk
    parser: Parser
    plan: Plan

    def read(self) -> Batch:
        lines, rows = self.chunk.parse(self.parser, self.plan.needed)

        def describe(numbers: list[int]) -> tuple[list[str], list[str]]:
            firsts = np.append(rows[POSITION].to_numpy(), len(lines))
            starts, ends = (
                lines.bounds[numbers],
                lines.bounds[firsts[np.searchsorted(firsts, numbers, "right")]],
            )
            stops = np.minimum(ends, starts + 4 * CONTENT_CHARACTERS)
            contents = [
                decode(lines.data[start:stop]).rstrip()
                for start, stop in zip(starts, stops, strict=True)
            ]
            return [self.chunk.place(lines, number) for number in numbers], contents

        return self.plan.batch(rows, describe)


@dataclass(frozen=True)
class RangePiece:
    file: TextFile
    start: int
    stop: int
    plan: Plan

    def read(self) -> Batch:
        return CarriedPiece(
            self.file.chunk_at(self.start, self.stop), self.file.parser, self.plan
        ).read()


@dataclass(frozen=True)
class TextSource:
    name: str
    format: str
    columns: dict[str, str]
    size: int
    is_stream: bool
    file: TextFile
    plan: Plan

    def pieces(self, piece_bytes: int = PIECE_BYTES) -> Iterator[Piece]:
        if self.is_stream:
            return (
                CarriedPiece(chunk, self.file.parser, self.plan)
                for chunk in self.file.chunks(piece_bytes)
            )
        size = self.file.blob.stored_size
        starts = range(self.file.start, size, piece_bytes)
        return (
            RangePiece(self.file, start, min(size, start + piece_bytes), self.plan)
            for start in starts
        )


def open_text(blob: Blob, head: Head, request: Request) -> TextSource:
    file, layout = recognise(blob, head, request.options.columns, request.need)
    window = head.data[file.start :]
    end = file.parser.next_record(window, _SAMPLE_BYTES) if len(window) > _SAMPLE_BYTES else None
    is_whole = end is None and len(head.data) < HEAD_BYTES
    sample = Chunk(str(blob), window[:end], file.start, file.first_line, is_last=is_whole)
    preview = Preview(
        source=str(blob),
        family=layout.family,
        syntax=layout.syntax,
        names=layout.names,
        rows=lambda columns: sample.parse(file.parser, list(columns))[1],
        implied=layout.implied,
        may_gain_columns=layout.family != "table" and not is_whole,
    )
    plan = make_plan(preview, request)
    size = head.size if head.is_packed else blob.stored_size
    return TextSource(str(blob), plan.format, plan.columns, size, head.is_packed, file, plan)


def recognise(
    blob: Blob, head: Head, given: Mapping[str, str], need: Need
) -> tuple[TextFile, Layout]:
    data = head.data.removeprefix(codecs.BOM_UTF8)
    mark = len(head.data) - len(data)
    if not data.strip():
        raise NoReviewsError(f"{blob} is empty")
    _refuse_other_kinds(blob, data)
    end = data.find(b"\n", _SAMPLE_BYTES) + 1 or None
    if end is None and len(head.data) == HEAD_BYTES:
        raise _too_long(str(blob), f"line {1 + data.count(NEWLINE)}")
    sample = Lines(data[:end])
    layout = (
        jsonlines.recognise(sample)
        or snap.recognise(sample)
        or dialects.recognise(str(blob), sample, given, need)
    )
    if layout is None:
        raise NoReviewsError(
            f"{blob} is not in a format that raytrain reads (it begins {decode(data[:60])!r}); "
            "use CSV, TSV or JSON Lines in UTF-8, or Parquet"
        )
    first_line = 1 + data.count(b"\n", 0, layout.start)
    return TextFile(blob, layout.parser, mark + layout.start, first_line), layout


def _refuse_other_kinds(blob: Blob, data: bytes) -> None:
    if data.count(0, 0, 256) > 4:
        raise NoReviewsError(f"{blob} is neither UTF-8 text nor Parquet; save it as CSV in UTF-8")
    kinds = {
        rb"\s*<(!doctype|html|\?xml)": "is a web page or XML, as a failed download leaves; download the file again",
        rb"version https://git-lfs": "is a Git LFS pointer; get the file itself with `git lfs pull`",
        rb"\s*\[\s*\{": "is one JSON array; make JSON Lines of it with `jq -c '.[]'`",
        rb"\s*\{\s*\n": "is JSON spread over many lines; make JSON Lines of it with `jq -c .`",
    }
    for pattern, problem in kinds.items():
        if re.match(pattern, data[:_SAMPLE_BYTES], re.IGNORECASE):
            raise RaytrainError(f"{blob} {problem}")


def _too_long(source: str, place: str) -> RaytrainError:
    return RaytrainError(
        f"{source}: the record at {place} is longer than the limit of {RECORD_LIMIT >> 20} MiB; remove or shorten it"
    )
