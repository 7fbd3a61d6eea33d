"""Parses CSV and TSV with array operations.

The parsers of Arrow and Polars follow quotes from the start of a file, so that one stray quote
swallows the rows after it, and they cannot say on which line a bad row lies. Here a quote counts
only together with its partner, which keeps a mistake to its own row and lets a task find a record's
start in the middle of a file.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.data.readers.lines import (
    BLOCK_BYTES,
    NEWLINE,
    RECORD_LIMIT,
    WHITESPACE,
    ByteArray,
    Lines,
    Mask,
    Offsets,
    find_all,
    slices,
)
from raytrain.data.schema import POSITION, PROBLEM

_QUOTE = ord('"')
_SPACE = ord(" ")
_TAB = ord("\t")
_RETURN = ord("\r")

# A record's end is first sought in a window of this reach, which is trusted if it has this many
# quoted fields on either side.
_NEAR_BYTES = 1 << 15
_NEAR_FIELDS = 8


@dataclass(frozen=True)
class Records:
    """The fields of some text. Record `r` has the `widths[r]` fields from `first_fields[r]` on."""

    fields: pa.Array
    """Every field as written, with its quotes and the separator or newline after it."""
    first_fields: Offsets
    widths: Offsets
    line_numbers: Offsets
    is_blank: Mask
    has_unclosed_quote: Mask


@dataclass(frozen=True)
class Delimited:
    """The `Parser` for text whose fields, `names`, have a separator between them."""

    separator: str
    names: tuple[str, ...] = ()
    quoted: bool = True
    """Whether quotes may enclose a field. If not, they are plain characters."""
    block_bytes: int = BLOCK_BYTES

    @property
    def filler(self) -> bytes:
        """The bytes that a blank line may consist of."""
        return WHITESPACE + self.separator.encode()

    def next_record(self, window: bytes, at: int) -> int | None:
        """Return the offset after the first newline from `at` on that is outside quotes."""
        for reach in (_NEAR_BYTES, RECORD_LIMIT):
            start = max(0, at - reach)
            data = np.frombuffer(window, np.uint8)[start : at + reach]
            spans, _ = self._quoted_spans(data)
            newlines = find_all(data[at - start :], NEWLINE) + (at - start)
            ends = newlines[_is_outside(spans, newlines)]
            if not len(ends):
                continue
            fields_before = int(np.searchsorted(spans, ends[0])) // 2
            fields_after = len(spans) // 2 - fields_before
            if reach == RECORD_LIMIT or min(fields_before, fields_after) >= _NEAR_FIELDS:
                return start + int(ends[0]) + 1
            if not self._has_quote_before(window, start + int(ends[0])):
                return start + int(ends[0]) + 1
        return None

    def parse(self, lines: Lines, columns: Sequence[str]) -> pl.DataFrame:
        """Parse whole records into one row each; see `Parser.parse`."""
        records = self.split(lines.data)
        kept = np.flatnonzero(~records.is_blank)
        first_fields = records.first_fields[kept]
        widths = records.widths[kept]
        expected = len(self.names)

        # A separator at the end of a line adds no value.
        is_ragged = widths != expected
        one_longer = np.flatnonzero(widths == expected + 1)
        if len(one_longer):
            extra_cells = self.cells(records, first_fields[one_longer] + expected)
            is_ragged[one_longer] = (extra_cells != "").to_numpy()

        facts = pl.DataFrame(
            {
                POSITION: records.line_numbers[kept],
                "width": widths,
                "is_ragged": is_ragged,
                "is_unclosed": records.has_unclosed_quote[kept],
            }
        )
        problem = pl.lit(None, pl.String)
        if is_ragged.any() or records.has_unclosed_quote.any():
            problem = (
                pl.when("is_ragged")
                .then(pl.format(f"{{}} fields where {expected} are expected", "width"))
                .when("is_unclosed")
                .then(pl.lit("a quote that is never closed"))
            )

        last_fields = first_fields + widths - 1
        cells = []
        for name in columns:
            fields = np.minimum(first_fields + self.names.index(name), last_fields)
            cells.append(self.cells(records, fields).alias(name))
        return facts.select(POSITION, problem.alias(PROBLEM)).hstack(cells)

    def split(self, text: bytes) -> Records:
        """Split valid UTF-8 into records and fields."""
        if not text.endswith(b"\n"):
            text += b"\n"
        data = np.frombuffer(text, np.uint8)
        spans, unclosed_quotes = self._quoted_spans(data)

        delimiters = find_all(data, ord(self.separator), NEWLINE)
        is_newline = data[delimiters] == NEWLINE
        ends_field = _is_outside(spans, delimiters)
        field_bounds = np.concatenate([[0], delimiters[ends_field] + 1])
        first_fields = np.concatenate([[0], np.flatnonzero(is_newline[ends_field]) + 1])
        first_lines = np.concatenate([[0], np.flatnonzero(ends_field[is_newline]) + 1])
        record_bounds = field_bounds[first_fields]
        widths = np.diff(first_fields)

        has_unclosed_quote = np.zeros(len(widths), bool)
        has_unclosed_quote[np.searchsorted(record_bounds, unclosed_quotes, "right") - 1] = True
        return Records(
            fields=slices(text, field_bounds),
            first_fields=first_fields[:-1],
            widths=widths,
            line_numbers=first_lines[:-1],
            is_blank=self._is_blank(text, record_bounds),
            has_unclosed_quote=has_unclosed_quote,
        )

    def cells(self, records: Records, fields: Offsets) -> pl.Series:
        """Return the values of some fields, without their separator, padding and quotes."""
        written = pl.Series("cell", records.fields.take(pl.Series(fields).to_arrow()))
        cells = written.str.strip_suffix(self.separator).str.strip_chars(" \r\n")
        if not self.quoted:
            return cells
        starts_with_quote = cells.str.starts_with('"')
        if not starts_with_quote.any():
            return cells
        is_quoted = starts_with_quote & cells.str.ends_with('"') & (cells.str.len_bytes() > 1)
        inside = cells.str.strip_prefix('"').str.strip_suffix('"')
        unescaped = inside.str.replace_all('""', '"', literal=True)
        return unescaped.zip_with(is_quoted, cells)

    def _is_blank(self, text: bytes, record_bounds: Offsets) -> Mask:
        """Mark the records whose fields are all empty, whether or not they are quoted."""
        data = np.frombuffer(text, np.uint8)
        is_blank = np.diff(record_bounds) == 1
        starts_blank = np.isin(data[record_bounds[:-1]], list(self.filler + b'"'))
        doubtful = np.flatnonzero(starts_blank & ~is_blank)
        if len(doubtful):
            empty_field = '[ \t\r]*(?:"")?[ \t\r]*'
            pattern = f"^(?:{empty_field}[{self.separator}])*{empty_field}\n$"
            records = pl.Series(slices(text, record_bounds)).gather(doubtful)
            is_blank[doubtful] = records.str.contains(pattern).to_numpy()
        return is_blank

    def _has_quote_before(self, window: bytes, at: int) -> bool:
        """Return whether a quoted field could start before `at` and reach it."""
        return self.quoted and window.rfind(b'"', max(0, at - RECORD_LIMIT), at) >= 0

    def _quoted_spans(self, data: ByteArray) -> tuple[Offsets, Offsets]:
        """Return where quoted fields open and close, alternately, and the quotes left unclosed."""
        no_offsets = np.empty(0, np.int64)
        quotes = find_all(data, _QUOTE) if self.quoted else no_offsets
        if not len(quotes):
            return no_offsets, no_offsets
        run_starts, run_ends = _odd_runs(quotes)
        can_open = self._is_at_field_edge(data, run_starts, step=-1)
        can_close = self._is_at_field_edge(data, run_ends, step=+1)

        # Entry i of `is_pair` is about runs i and i + 1.
        is_near = run_ends[1:] - run_starts[:-1] < RECORD_LIMIT
        is_pair = can_open[:-1] & can_close[1:] & is_near
        if self.separator == "\t" and self.names:
            is_pair &= ~self._encloses_a_record(data, run_starts)
        opening = _disjoint_pairs(is_pair)
        spans = np.column_stack([run_starts[opening], run_ends[opening + 1]]).ravel()

        if self.separator == "\t":  # Many writers of TSV do not quote at all.
            return spans, no_offsets
        can_open[opening] = False
        can_open[opening + 1] = False
        unclosed = np.flatnonzero(can_open)
        if len(unclosed):
            # Another quote on the same line makes a quotation, as in: "Great" is too much.
            line_numbers = np.searchsorted(find_all(data, NEWLINE), run_starts)
            is_last_on_line = np.append(line_numbers[1:] > line_numbers[:-1], True)
            unclosed = unclosed[is_last_on_line[unclosed]]
        return spans, run_starts[unclosed]

    def _is_at_field_edge(self, data: ByteArray, offsets: Offsets, step: int) -> Mask:
        """Mark the offsets with a field's edge on the side of `step`, after at most one space."""
        neighbours = _bytes_at(data, offsets + step)
        is_space = neighbours == _SPACE
        neighbours[is_space] = _bytes_at(data, offsets[is_space] + 2 * step)
        is_line_end = (neighbours == NEWLINE) | (neighbours == _RETURN)
        return is_line_end | (neighbours == ord(self.separator))

    def _encloses_a_record(self, data: ByteArray, quotes: Offsets) -> Mask:
        """Mark each quote that has a newline and a record's worth of tabs before the next one."""
        tabs = np.diff(np.searchsorted(find_all(data, _TAB), quotes))
        newlines = np.diff(np.searchsorted(find_all(data, NEWLINE), quotes))
        return (newlines > 0) & (tabs >= len(self.names) - 1)


def _odd_runs(quotes: Offsets) -> tuple[Offsets, Offsets]:
    """Return the first and last offset of each run of an odd number of adjacent quotes.

    Quotes in an even run stand for themselves, or for an empty field.
    """
    is_gap = np.diff(quotes) > 1
    starts = quotes[np.concatenate([[True], is_gap])]
    ends = quotes[np.concatenate([is_gap, [True]])]
    is_odd = (ends - starts) % 2 == 0
    return starts[is_odd], ends[is_odd]


def _disjoint_pairs(is_pair: Mask) -> Offsets:
    """Return the index of every second pair in each chain, as a closing quote cannot also open."""
    indices = np.arange(len(is_pair))
    last_gap = np.maximum.accumulate(np.where(is_pair, -1, indices))
    rank_in_chain = indices - last_gap
    return np.flatnonzero(rank_in_chain % 2 == 1)


def _bytes_at(data: ByteArray, offsets: Offsets) -> ByteArray:
    """Return the bytes at `offsets`, with a newline for an offset outside `data`."""
    values = data.take(offsets, mode="clip")
    values[(offsets < 0) | (offsets >= len(data))] = NEWLINE
    return values


def _is_outside(spans: Offsets, offsets: Offsets) -> Mask:
    """Mark those of the sorted `offsets` that lie outside every quoted field."""
    # The spans' ends cut the offsets into stretches that are outside and inside in turn.
    cuts = np.concatenate([[0], np.searchsorted(offsets, spans), [len(offsets)]])
    lengths = np.diff(cuts)
    return np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)
