"""Parses SNAP's blocks of `review/score: 5.0` lines, as in Amazon's dumps of 2013."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from raytrain.data.readers.lines import BLOCK_BYTES, RECORD_LIMIT, WHITESPACE, Layout, Lines
from raytrain.data.schema import POSITION, PROBLEM

_KEY = r"[a-z]+/[A-Za-z_]+"


@dataclass(frozen=True)
class SnapBlocks:
    """The `Parser` for text in which a record is a block of `key: value` lines."""

    first_key: str
    usual_fields: int
    """The number of fields in a complete record."""
    filler: bytes = WHITESPACE
    block_bytes: int = BLOCK_BYTES

    def next_record(self, window: bytes, at: int) -> int | None:
        """Return the offset of the next line with the first key, or one among many blank lines."""
        stop = at + RECORD_LIMIT
        newline = window.find(f"\n{self.first_key}:".encode(), at, stop)
        if newline >= 0:
            return newline + 1
        if len(window) < stop:
            return None
        last_newline = window.rfind(b"\n", at, stop)
        previous_newline = window.rfind(b"\n", at, max(at, last_newline))
        if previous_newline >= 0 and window[previous_newline:last_newline].isspace():
            return last_newline + 1
        return None

    def parse(self, lines: Lines, columns: Sequence[str]) -> pl.DataFrame:
        """Parse each block into a row; see `Parser.parse`."""
        fields = self._keyed_lines(lines)
        counts = fields.group_by(POSITION, maintain_order=True).agg(
            written=pl.col("has_key").sum(),
            distinct=pl.col("key").drop_nulls().n_unique(),
        )
        is_last = pl.int_range(pl.len()) == pl.len() - 1
        may_be_cut = is_last & (not lines.data.endswith(b"\n"))
        problem = (
            pl.when(pl.col("written") > pl.col("distinct"))
            .then(pl.lit("a field appears twice"))
            .when(may_be_cut & (pl.col("written") < self.usual_fields))
            .then(pl.lit("the block is incomplete"))
        )
        rows = counts.select(POSITION, problem.alias(PROBLEM))
        for name in columns:
            value = pl.col("text").str.strip_prefix(f"{name}:").str.strip_chars()
            values = fields.filter(pl.col("key") == name).select(POSITION, value.alias(name))
            if values[POSITION].is_duplicated().any():
                values = values.group_by(POSITION).agg(name)
                values = values.with_columns(pl.col(name).list.join("\n"))
            rows = rows.join(values, on=POSITION, how="left", maintain_order="left")
        return rows

    def _keyed_lines(self, lines: Lines) -> pl.DataFrame:
        """Return the lines that are not blank, each with its `key` and its record's POSITION."""
        text = pl.col("text")
        frame = pl.DataFrame({"text": lines.series()})
        frame = frame.with_row_index("number").filter(~text.str.contains(r"^\s*$"))
        frame = frame.with_columns(has_key=text.str.contains(f"^{_KEY}:"))
        frame = frame.with_columns(key=pl.when("has_key").then(text.str.head(text.str.find(":"))))

        number = pl.col("number").cast(pl.Int64)
        follows_blank_line = number.diff().fill_null(number + 1) > 1
        starts_record = (pl.col("key") == self.first_key) | (pl.col("has_key") & follows_blank_line)
        position = pl.when(starts_record).then(number).forward_fill().fill_null(0)
        # A line without a key continues the field above: some names and texts hold a line break.
        return frame.with_columns(position.alias(POSITION), pl.col("key").forward_fill())


def recognise(sample: Lines) -> Layout | None:
    """Return the layout of SNAP blocks that start with `sample`, or None for other text."""
    text = sample.data.decode()
    keys = re.findall(f"^({_KEY}):", text, re.MULTILINE)
    names = list(dict.fromkeys(keys))
    if len(names) < 2:
        return None
    filled_lines = len(re.findall(r"^[ \t]*\S", text, re.MULTILINE))
    if 2 * len(keys) < filled_lines:
        return None
    parser = SnapBlocks(first_key=keys[0], usual_fields=len(keys) // keys.count(keys[0]))
    return Layout(parser, "snap", "SNAP blocks", names)
