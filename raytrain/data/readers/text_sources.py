"""Text files as sources.

A plain file is cut into byte ranges, which tasks read for themselves. Any other is a stream: one
task reads it, and its pieces carry their bytes.
"""

import codecs
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.data.readers import dialects, invalid_bytes, jsonlines, snap
from raytrain.data.readers.blobs import Blob, Head
from raytrain.data.readers.chunks import Chunk, TextBlock, TextFile, past_blank_lines, too_long
from raytrain.data.readers.columns import Roles
from raytrain.data.readers.judgements import check_skipped
from raytrain.data.readers.lines import RECORD_LIMIT, WHITESPACE, Layout, Lines, decode, is_utf8
from raytrain.data.readers.planning import Request, make_plan
from raytrain.data.readers.plans import ORDINARY_REASONS, ReadPlan
from raytrain.data.schema import (
    PIECE_BYTES,
    POSITION,
    PROBLEM,
    SCHEMA,
    SKIPPED_SCHEMA,
    NoReviewsError,
    Piece,
    Preview,
    ReviewBatch,
)
from raytrain.errors import RaytrainError, argument

_SAMPLE_BYTES = 256 << 10
HEAD_BYTES = _SAMPLE_BYTES + RECORD_LIMIT

# glibc reuses blocks under 32 MiB and maps larger ones afresh, which halves a stream's speed.
_MOST_STREAM_BYTES = 28 << 20

# What a blank line may consist of while the file's separator is unknown.
_ANY_FILLER = WHITESPACE + b',;|"'

# A piece stops early once its broken rows are sure to exceed 1% of the file's rows, as they do at
# one for every 600 bytes: no review is shorter than 6. The lower bound allows for the size of a
# compressed file being an estimate, and the upper one limits memory.
_BYTES_PER_BROKEN_ROW = 600
_BROKEN_ROWS_BOUNDS = (100_000, 1_000_000)

_TOTALS = re.compile(rb'(?i)"?(?:(?:grand |sub)?totals?|sum|average):?"?[,;|\t]')

_OTHER_KINDS = {
    rb"\s*<(!doctype|html|\?xml)": (
        "is a web page or XML, as a failed download leaves; download the file again"
    ),
    rb"version https://git-lfs": "is a Git LFS pointer; get the file itself with `git lfs pull`",
    rb"\s*\[\s*\{": "is one JSON array; make JSON Lines of it with `jq -c '.[]'`",
    rb"\s*\{\s*\n": "is JSON spread over many lines; make JSON Lines of it with `jq -c .`",
}


@dataclass(frozen=True)
class TextSource:
    """A CSV, TSV, JSON Lines or SNAP file. See `Source` for its members."""

    name: str
    format: str
    columns: dict[str, str]
    size: int
    is_stream: bool
    file: TextFile
    plan: ReadPlan

    def identity(self) -> list[str]:
        """Return the file's identity and the plan's."""
        return [self.file.blob.identity(), self.plan.identity()]

    def pieces(self, piece_bytes: int = PIECE_BYTES, threads: int = 1) -> Iterator[Piece]:
        """Yield pieces of about `piece_bytes` each, in order. `threads` may inflate the file."""
        if self.is_stream:
            for chunk in self.file.chunks(min(piece_bytes, _MOST_STREAM_BYTES), threads):
                yield CarriedPiece(self, chunk)
            return
        size = self.file.blob.stored_size
        for start in range(self.file.start, size, piece_bytes):
            yield RangePiece(self, start, min(size, start + piece_bytes))

    def read_chunk(self, chunk: Chunk) -> ReviewBatch:
        """Convert a chunk block by block. Raise as soon as too many of its rows are broken."""
        broken_limit = np.clip(self.size // _BYTES_PER_BROKEN_ROW, *_BROKEN_ROWS_BOUNDS)
        broken_rows = 0
        batches = []
        for block in chunk.blocks(self.file.parser):
            rows = block.parse(self.file.parser, self.plan.needed)
            rows = self.check_encoding(block, rows)
            if block.chunk.is_last and not self.plan.is_pairs:
                rows = _mark_row_of_totals(block, rows)
            batches.append(self.plan.batch(rows, partial(block.describe, rows)))
            broken_rows += _count_broken(batches[-1].skipped)
            if broken_rows > broken_limit:
                so_far = _concatenated(batches)
                name = f"{self.name}, read as far as {block.place(len(block.lines) - 1)}"
                check_skipped(name, len(so_far.reviews) + so_far.filtered, so_far.skipped)
        return _concatenated(batches)

    def check_encoding(self, block: TextBlock, rows: pl.DataFrame) -> pl.DataFrame:
        """Raise if the block's invalid bytes are more than stray.

        Otherwise return its `rows`, with a PROBLEM for each that has such a byte in an id: ids that
        differ only in those bytes would become one.
        """
        affected = invalid_bytes.rows_with_invalid_bytes(block, rows, self.plan.needed)
        if affected.is_empty():
            return rows
        # Rows that are broken anyway, such as a stretch of noise, say nothing about the encoding.
        _, problems = self.plan.convert(affected)
        affected = affected.filter(problems.is_null())
        is_whole_file = block.chunk.offset == self.file.start and block.chunk.is_last
        are_stray = invalid_bytes.are_stray(affected, rows, is_whole_file)
        if not are_stray or (self.plan.is_pairs and len(affected)):
            raise invalid_bytes.not_utf8(block, affected)
        for role in ("user", "item"):
            if role in self.columns:
                ids = affected[self.columns[role]]
                has_byte = ids.str.contains(invalid_bytes.REPLACEMENT, literal=True)
                is_spoilt = pl.col(POSITION).is_in(affected[POSITION].filter(has_byte).implode())
                reason = pl.when(is_spoilt).then(pl.lit(f"the {role} is not UTF-8 text"))
                rows = rows.with_columns(pl.coalesce(PROBLEM, reason))
        return rows


@dataclass(frozen=True)
class CarriedPiece:
    """A piece of a stream, which holds its own bytes."""

    source: TextSource
    chunk: Chunk

    def read(self) -> ReviewBatch:
        """Convert the piece's records."""
        return self.source.read_chunk(self.chunk)


@dataclass(frozen=True)
class RangePiece:
    """A byte range of a plain file."""

    source: TextSource
    start: int
    stop: int

    def read(self) -> ReviewBatch:
        """Read the range from the file and convert its records."""
        return self.source.read_chunk(self.source.file.chunk_at(self.start, self.stop))


def open_text(blob: Blob, head: Head, request: Request) -> TextSource:
    """Recognise a text file from `head`, its first HEAD_BYTES, and plan how to read it."""
    transcoded = blob.with_encoding(request.options.encoding)
    if transcoded != blob:
        head = transcoded.head(HEAD_BYTES)
    try:
        return _open_text(transcoded, head, request)
    except NoReviewsError as error:
        raise NoReviewsError(f"{error.args[0]}{_encoding_hint(transcoded, head)}") from None


def recognise(
    blob: Blob, head: Head, given: Mapping[str, str], roles: Roles
) -> tuple[TextFile, Layout, Chunk]:
    """Recognise the syntax and header of a text file from `head`, its first HEAD_BYTES.

    Returns the file, its layout, and its first bytes after the header. The last of those records
    may be incomplete.
    """
    top = Chunk(str(blob), head.data, 0, first_line=1, is_last=len(head.data) < HEAD_BYTES)
    if top.data.startswith(codecs.BOM_UTF8):
        top = top.part(len(codecs.BOM_UTF8))
    top = past_blank_lines(blob, top, _ANY_FILLER, HEAD_BYTES)
    assert top.first_line is not None
    if top.is_last and not top.data.strip(_ANY_FILLER):
        raise NoReviewsError(f"{blob} is empty")
    _refuse_other_kinds(blob, top.data)

    end = top.data.find(b"\n", _SAMPLE_BYTES) + 1 or None
    if end is None and not top.is_last:
        raise too_long(str(blob), f"line {top.part(_SAMPLE_BYTES).first_line}")
    lines = Lines(top.data[:end])
    sample = lines.as_utf8()
    layout = (
        jsonlines.recognise(sample)
        or snap.recognise(sample)
        or dialects.recognise(str(blob), sample, top.first_line, given, roles)
    )
    if layout is None:
        raise NoReviewsError(
            f"{blob} is not in a format that raytrain reads (it begins {decode(top.data[:60])!r}); "
            "use CSV, TSV or JSON Lines in UTF-8, or Parquet"
        )

    body = top.part(int(lines.bounds[layout.header_lines]))
    body = past_blank_lines(blob, body, layout.parser.filler, HEAD_BYTES)
    assert body.first_line is not None
    return TextFile(blob, layout.parser, body.offset, body.first_line), layout, body


def _open_text(blob: Blob, head: Head, request: Request) -> TextSource:
    file, layout, body = recognise(blob, head, request.options.columns, request.need)
    end = None
    if len(body.data) > _SAMPLE_BYTES:
        end = file.parser.next_record(body.data, _SAMPLE_BYTES)
    sample = TextBlock.of(body.part(0, end))

    def first_rows(columns: Sequence[str]) -> pl.DataFrame:
        return sample.parse(file.parser, columns)

    preview = Preview(
        source=str(blob),
        family=layout.family,
        syntax=layout.syntax,
        names=layout.names,
        flat_names=layout.names,
        rows=first_rows,
        implied=layout.implied,
        may_gain_columns=layout.family != "table" and not sample.chunk.is_last,
    )
    plan = make_plan(preview, request)
    if isinstance(file.parser, jsonlines.JsonLines):
        id_columns = tuple(plan.columns[role] for role in ("user", "item") if role in plan.columns)
        file = replace(file, parser=replace(file.parser, id_columns=id_columns))
    size = head.size if head.is_packed else blob.stored_size
    source = TextSource(str(blob), plan.format, plan.columns, size, head.is_packed, file, plan)
    if sample.text is not sample.lines:  # Refuse another encoding before any task starts.
        source.check_encoding(sample, first_rows(plan.needed))
    return source


def _refuse_other_kinds(blob: Blob, data: bytes) -> None:
    wide_encoding = invalid_bytes.wide_encoding(data)
    if wide_encoding:
        raise NoReviewsError(
            f"{blob} is {wide_encoding.upper()} text, not UTF-8; "
            f"read it with {argument('encoding', wide_encoding)}"
        )
    if data.count(0, 0, 256) > 4:
        raise NoReviewsError(f"{blob} is neither UTF-8 text nor Parquet; save it as CSV in UTF-8")
    for pattern, problem in _OTHER_KINDS.items():
        if re.match(pattern, data[:_SAMPLE_BYTES], re.IGNORECASE):
            raise RaytrainError(f"{blob} {problem}")


def _encoding_hint(blob: Blob, head: Head) -> str:
    """Word the end of a message about a file without reviews, if its encoding may be the cause."""
    if blob.encoding:
        return f". It was read with {argument('encoding', blob.encoding)}, which may be wrong"
    first_line = head.data.partition(b"\n")[0]
    if is_utf8(first_line) or b"\0" in head.data:
        return ""
    return f". Its first line is not UTF-8, so first {invalid_bytes.encoding_advice(head.data)}"


def _mark_row_of_totals(block: TextBlock, rows: pl.DataFrame) -> pl.DataFrame:
    """Give the file's last row a PROBLEM if it is the totals that a spreadsheet's user added."""
    if len(rows) < 2:
        return rows
    previous, last = rows[POSITION].tail(2)
    data = block.lines.data
    bounds = block.lines.bounds
    # Two such rows in a row are more likely the reviews of a user with that name.
    if not _TOTALS.match(data, bounds[last]) or _TOTALS.match(data, bounds[previous]):
        return rows
    reason = pl.when(pl.col(POSITION) == last).then(pl.lit("a row of totals"))
    return rows.with_columns(pl.coalesce(PROBLEM, reason))


def _count_broken(skipped: pa.Table) -> int:
    if not len(skipped):
        return 0
    is_ordinary = pl.Series(skipped["reason"]).is_in(list(ORDINARY_REASONS))
    return len(skipped) - int(is_ordinary.sum())


def _concatenated(batches: Sequence[ReviewBatch]) -> ReviewBatch:
    """Join the batches of a chunk's blocks, and number `place` through all their reviews."""
    if len(batches) == 1:
        return batches[0]
    if not batches:
        return ReviewBatch(SCHEMA.empty_table(), SKIPPED_SCHEMA.empty_table(), filtered=0)
    reviews = pa.concat_tables(batch.reviews for batch in batches)
    places = pa.array(np.arange(len(reviews)))
    reviews = reviews.set_column(SCHEMA.get_field_index("place"), "place", places)
    skipped = pa.concat_tables(batch.skipped for batch in batches)
    return ReviewBatch(reviews, skipped, filtered=sum(batch.filtered for batch in batches))
