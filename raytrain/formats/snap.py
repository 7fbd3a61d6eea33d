"""SNAP's blocks of `review/score: 5.0` lines, as in Amazon's dumps of 2013."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from raytrain.formats.lines import Layout, Lines, decode
from raytrain.formats.schema import POSITION, PROBLEM

_KEY = r"[a-z]+/[A-Za-z_]+"


@dataclass(frozen=True)
class Blocks:
    first_key: str

    def next_record(self, window: bytes, at: int) -> int | None:
        return window.find(f"\n{self.first_key}:".encode(), at) + 1 or None

    def parse(self, lines: Lines, columns: Sequence[str]) -> pl.DataFrame:
        line, key = pl.col("line"), pl.col("key")
        has_key = line.str.contains(f"^{_KEY}:")
        parts = line.str.splitn(":", 2).struct
        opens = (key == self.first_key) | (key.is_not_null() & (line.shift(1) == ""))
        # A line without a key continues the field above: some reviewers' names and texts hold a line break.
        fields = (
            lines.series()
            .str.strip_chars()
            .to_frame("line")
            .with_columns(pl.int_range(pl.len(), dtype=pl.Int64).alias("number"), key=pl.when(has_key).then(parts[0]))
            .with_columns(
                pl.when(opens.fill_null(False)).then("number").forward_fill().fill_null(0).alias(POSITION),
                key.forward_fill(),
                value=pl.when(key.is_not_null()).then(parts[1].str.strip_chars_start()).otherwise(line),
                is_first=key.is_not_null(),
            )
            .filter(line != "")
        )
        rows = fields.group_by(POSITION, maintain_order=True).agg(
            pl.when(pl.col("is_first").sum() > key.n_unique()).then(pl.lit("a field appears twice")).alias(PROBLEM)
        )
        for name in columns:
            values = fields.filter(key == name).group_by(POSITION).agg(pl.col("value").str.join("\n").alias(name))
            rows = rows.join(values, on=POSITION, how="left", maintain_order="left")
        return rows


def recognise(sample: Lines) -> Layout | None:
    text = decode(sample.data)
    keys = re.findall(f"^({_KEY}):", text, re.MULTILINE)
    if len(set(keys)) < 2 or 2 * len(keys) < len(re.findall(r"^[^\r\n]", text, re.MULTILINE)):
        return None
    return Layout(Blocks(keys[0]), "snap", "SNAP blocks", list(dict.fromkeys(keys)))
