"""CSV and TSV, cut into fields with array operations.

The parsers of Arrow and Polars follow quotes from the start of a file, so that one stray quote swallows the rows
after it, and they cannot say on which line a bad row lies. Here a quote counts only together with its partner, which
keeps a mistake to its own row and lets a task find a record's start in the middle of a file.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from raytrain.formats.lines import (
    NEWLINE,
    RECORD_LIMIT,
    RETURN,
    Codes,
    Lines,
    Offsets,
    decode,
    find_all,
    slices,
)
from raytrain.formats.schema import POSITION, PROBLEM

_QUOTE, _SPACE = ord('"'), ord(" ")


@dataclass(frozen=True)
class Records:
    """Every field of some text. Record `r` has the `widths[r]` fields from `firsts[r]` on."""

    fields: pa.Array
    firsts: Offsets
    widths: Offsets
    line_numbers: Offsets
    is_blank: NDArray[np.bool_]
    is_unclosed: NDArray[np.bool_]


@dataclass(frozen=True)
class Delimited:
    separator: str
    names: tuple[str, ...] = ()
    quoted: bool = True

    def next_record(self, window: bytes, at: int) -> int | None:
        start = max(0, at - RECORD_LIMIT)
        codes = np.frombuffer(window, np.uint8)[start : at + RECORD_LIMIT]
        breaks = find_all(codes[at - start :], NEWLINE) + (at - start)
        ends = breaks[_outside(self._quotes(codes)[0], breaks)]
        return start + int(ends[0]) + 1 if len(ends) else None

    def parse(self, lines: Lines, columns: Sequence[str]) -> pl.DataFrame:
        records = self.split(lines.data)
        width = len(self.names)
        rows = pl.DataFrame(
            {POSITION: records.line_numbers, "width": records.widths, "open": records.is_unclosed}
        )
        is_ragged = pl.Series(records.widths != width)
        if (
            longer := np.flatnonzero(records.widths == width + 1)
        ).size:  # A separator at the end adds no value.
            is_ragged.scatter(longer, self.cells(records, records.firsts[longer] + width) != "")
        problem = (
            pl.when(is_ragged)
            .then(pl.format(f"{{}} fields where {width} are expected", "width"))
            .when("open")
            .then(pl.lit("a quote that is never closed"))
        )
        lasts = records.firsts + records.widths - 1
        cells = [
            self.cells(records, np.minimum(records.firsts + self.names.index(name), lasts)).alias(
                name
            )
            for name in columns
        ]
        return (
            rows.select(POSITION, problem.alias(PROBLEM))
            .hstack(cells)
            .filter(pl.Series(~records.is_blank))
        )

    def split(self, data: bytes) -> Records:
        data = decode(data).encode() + (b"" if data.endswith(b"\n") else b"\n")
        codes = np.frombuffer(data, np.uint8)
        spans, unclosed = self._quotes(codes)
        marks = find_all(codes, ord(self.separator), NEWLINE)
        is_break, is_outside = codes[marks] == NEWLINE, _outside(spans, marks)
        bounds = np.concatenate([[0], marks[is_outside] + 1])
        firsts = np.concatenate([[0], np.flatnonzero(is_break[is_outside]) + 1])
        line_numbers = np.concatenate([[0], np.flatnonzero(is_outside[is_break]) + 1])[:-1]
        starts, widths = bounds[firsts], np.diff(firsts)
        is_unclosed = np.zeros(len(widths), bool)
        is_unclosed[np.searchsorted(starts, unclosed, "right") - 1] = True
        nothing = ' *(?:"")? *'
        is_blank = pl.Series(slices(data, starts)).str.contains(
            f"^(?:{nothing}[{self.separator}])*{nothing}\r*\n$"
        )
        return Records(
            slices(data, bounds),
            firsts[:-1],
            widths,
            line_numbers,
            is_blank.to_numpy(),
            is_unclosed,
        )

    def cells(self, records: Records, fields: Offsets) -> pl.Series:
        """The values of some fields, without their separator, padding and quotes."""
        chosen = pl.Series("cell", records.fields.take(pl.Series(fields).to_arrow()))
        cells = chosen.str.strip_suffix(self.separator).str.strip_chars(" \r\n")
        if not self.quoted or not (opens := cells.str.starts_with('"')).any():
            return cells
        inside = (
            cells.str.strip_prefix('"')
            .str.strip_suffix('"')
            .str.replace_all('""', '"', literal=True)
        )
        return inside.zip_with(
            opens & cells.str.ends_with('"') & (cells.str.len_bytes() > 1), cells
        )

    def _quotes(self, codes: Codes) -> tuple[Offsets, Offsets]:
        """The offsets at which quoted fields open and close, in turn; and those of quotes that never close."""
        quotes = find_all(codes, _QUOTE) if self.quoted else np.empty(0, np.int64)
        if not len(quotes):
            return quotes, quotes
        # Quotes in an even run stand for themselves, or for an empty field.
        is_apart = np.diff(quotes) > 1
        first, last = quotes[np.r_[True, is_apart]], quotes[np.r_[is_apart, True]]
        is_odd = (last - first) % 2 == 0
        first, last = first[is_odd], last[is_odd]
        can_open, can_close = self._at_edge(codes, first, -1), self._at_edge(codes, last, +1)
        pairs = can_open[:-1] & can_close[1:] & (last[1:] - first[:-1] < RECORD_LIMIT)
        if self.separator == "\t" and self.names:
            pairs &= ~self._holds_a_record(codes, first)
        # Where pairs overlap, the first one's closing quote cannot also open the second.
        order = np.arange(len(pairs))
        opens = np.flatnonzero(
            pairs & ((order - np.maximum.accumulate(np.where(pairs, -1, order))) % 2 == 1)
        )
        can_open[opens] = can_open[opens + 1] = False
        unclosed = np.flatnonzero(can_open)
        if self.separator == "\t":  # Many writers of TSV do not quote at all.
            unclosed = unclosed[:0]
        elif len(
            unclosed
        ):  # A partner on the same line makes a quotation, as in: "Great" is too much.
            line = np.searchsorted(find_all(codes, NEWLINE), first)
            unclosed = unclosed[np.r_[line[1:] > line[:-1], True][unclosed]]
        return np.column_stack([first[opens], last[opens + 1]]).ravel(), first[unclosed]

    def _at_edge(self, codes: Codes, offsets: Offsets, step: int) -> NDArray[np.bool_]:
        """Whether a field ends next to each offset, on the side of `step`, after at most one space."""
        near, far = (
            np.where((at >= 0) & (at < len(codes)), codes.take(at, mode="clip"), NEWLINE)
            for at in (offsets + step, offsets + 2 * step)
        )
        return np.isin(np.where(near == _SPACE, far, near), (ord(self.separator), NEWLINE, RETURN))

    def _holds_a_record(self, codes: Codes, quotes: Offsets) -> NDArray[np.bool_]:
        """Whether a line break and a record's worth of tabs lie between each quote and the next."""
        tabs, breaks = (np.diff(np.searchsorted(find_all(codes, code), quotes)) for code in b"\t\n")
        return (breaks > 0) & (tabs >= len(self.names) - 1)


def _outside(spans: Offsets, offsets: Offsets) -> NDArray[np.bool_]:
    """Whether each of the sorted `offsets` lies outside every quoted field."""
    counts = np.diff(np.concatenate([[0], np.searchsorted(offsets, spans), [len(offsets)]]))
    return np.repeat(np.arange(len(counts)) % 2 == 0, counts)
