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
    usual_fields: int

    def next_record(self, window: bytes, at: int) -> int | None:
        return window.find(f"\n{self.first_key}:".encode(), at) + 1 or None

    def parse(self, lines: Lines, columns: Sequence[str]) -> pl.DataFrame:
        text = lines.series()
        has_key = text.str.contains(f"^{_KEY}:")
        fields = pl.DataFrame(
            {"text": text, "has_key": has_key, "is_blank": text.str.contains(r"^\s*$")}
        )
        key, number = pl.col("key"), pl.int_range(pl.len(), dtype=pl.Int64)
        opens = (key == self.first_key) | (pl.col("has_key") & pl.col("is_blank").shift(1))
        # A line without a key continues the field above: some reviewers' names and texts hold a line break.
        fields = (
            fields.with_columns(
                key=pl.when("has_key").then(pl.col("text").str.head(pl.col("text").str.find(":")))
            )
            .with_columns(
                pl.when(opens).then(number).forward_fill().fill_null(0).alias(POSITION),
                key.forward_fill(),
            )
            .filter(~pl.col("is_blank"))
        )
        counts = fields.group_by(POSITION, maintain_order=True).agg(
            written=pl.col("has_key").sum(), distinct=key.drop_nulls().n_unique()
        )
        is_last = (number == pl.len() - 1) & (not lines.data.endswith(b"\n"))
        problem = (
            pl.when(pl.col("written") > pl.col("distinct"))
            .then(pl.lit("a field appears twice"))
            .when(is_last & (pl.col("written") < self.usual_fields))
            .then(pl.lit("the block is incomplete"))
        )
        rows = counts.select(POSITION, problem.alias(PROBLEM))
        for name in columns:
            value = pl.col("text").str.strip_prefix(f"{name}:").str.strip_chars().alias(name)
            values = fields.filter(key == name).select(POSITION, value)
            values = values.group_by(POSITION).agg(name).with_columns(pl.col(name).list.join("\n"))
            rows = rows.join(values, on=POSITION, how="left", maintain_order="left")
        return rows


def recognise(sample: Lines) -> Layout | None:
    text = decode(sample.data)
    keys = re.findall(f"^({_KEY}):", text, re.MULTILINE)
    if len(set(keys)) < 2 or 2 * len(keys) < len(re.findall(r"^[^\r\n]", text, re.MULTILINE)):
        return None
    return Layout(
        Blocks(keys[0], len(keys) // keys.count(keys[0])),
        "snap",
        "SNAP blocks",
        list(dict.fromkeys(keys)),
    )
