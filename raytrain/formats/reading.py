"""Reads small inputs whole."""

from collections.abc import Mapping, Sequence

import polars as pl
import pyarrow as pa

from raytrain.errors import RaytrainError
from raytrain.formats.columns import NEW_REVIEWS, PAIRS
from raytrain.formats.judgements import (
    STRAY_RATING,
    check_skipped,
    commonest_reason,
    count_reasons,
    stray_ratings,
)
from raytrain.formats.options import ReadOptions
from raytrain.formats.schema import SCHEMA
from raytrain.formats.sources import Inputs, open_sources
from raytrain.progress import say


def read_reviews(inputs: Inputs, options: ReadOptions | None = None) -> pa.Table:
    """Every review, in SCHEMA, with `place` counting through all of them. Without a user column, the user is "new"."""
    tables = []
    for source in open_sources(inputs, options, NEW_REVIEWS):
        batches = [piece.read() for piece in source.pieces()]
        skipped = pa.concat_tables(batch.skipped for batch in batches)
        check_skipped(
            source.name, sum(len(batch.reviews) + batch.filtered for batch in batches), skipped
        )
        if len(skipped):
            say(f"Rows skipped: {len(skipped):,}. {commonest_reason(*count_reasons(skipped))}")
        tables += [batch.reviews for batch in batches]
    reviews = pl.DataFrame(pa.concat_tables(tables))
    is_stray = reviews["rating"].is_in(
        stray_ratings(dict(reviews["rating"].value_counts().iter_rows()))
    )
    if is_stray.any():
        say(f"Rows skipped: {is_stray.sum():,}, for {STRAY_RATING}")
    return (
        reviews.filter(~is_stray).with_columns(place=pl.int_range(pl.len())).to_arrow().cast(SCHEMA)
    )


def read_pairs(
    pairs: Inputs,
    columns: Mapping[str, str] | Sequence[str] | None = None,
    *,
    encoding: str | None = None,
) -> pa.Table:
    """The `user` and `item` of every row, in order. A broken row is an error, since results are matched by position."""
    options = ReadOptions.checked({"columns": columns, "encoding": encoding}, "the pairs")
    tables = []
    for source in open_sources(pairs, options, PAIRS):
        for piece in source.pieces():
            batch = piece.read()
            for broken in batch.skipped.slice(0, 1).to_pylist():
                raise RaytrainError(
                    f"{broken['file']}, {broken['place']}: {broken['reason']} ({broken['content'][:120]!r}); "
                    "every row needs a user and an item"
                )
            tables.append(batch.reviews.select(["user", "item"]))
    return pa.concat_tables(tables).combine_chunks()
