"""Reads small inputs whole."""

import numpy as np
import pyarrow as pa

from raytrain.data.readers.columns import NEW_REVIEWS, PAIRS
from raytrain.data.readers.judgements import InputChecks
from raytrain.data.readers.options import Columns, ReadOptions
from raytrain.data.readers.sources import Input, Inputs, open_sources
from raytrain.data.readers.tally import PieceTally
from raytrain.data.schema import SCHEMA
from raytrain.errors import RaytrainError
from raytrain.io.progress import say


def read_reviews(inputs: Inputs, options: ReadOptions | None = None) -> pa.Table:
    """Return every review, in SCHEMA, with `place` counting through all of them.

    Without a user column, the user is "new". No rating is judged here: a handful of rows can't
    show their scale, so the caller compares them with the scale of its run.
    """
    options = options or ReadOptions()
    sources = open_sources(inputs, options, NEW_REVIEWS)
    checks = InputChecks(sources, options, None)
    tables = []
    for index, source in enumerate(sources):
        for position, piece in enumerate(source.pieces()):
            batch = piece.read()
            tables.append(batch.reviews)
            checks.add(index, PieceTally.of(batch, position, None))
            if problem := checks.hopeless(index):
                raise RaytrainError(problem)
        if problem := checks.broken_rows(index):
            raise RaytrainError(problem)
    skipped = checks.total().skipped
    if skipped.reasons:
        commonest = skipped.describe_commonest(skipped.reasons)
        say(f"Rows skipped: {skipped.reasons.total():,}. {commonest}")
    reviews = pa.concat_tables(tables)
    places = pa.array(np.arange(len(reviews)))
    return reviews.set_column(SCHEMA.get_field_index("place"), "place", places).combine_chunks()


def pair_columns(table: Input, columns: Columns) -> dict[str, str]:
    """Return the names of the columns that `read_pairs` takes for `user` and `item`."""
    options = ReadOptions.checked({"columns": columns}, "the pairs")
    [source] = open_sources(table, options, PAIRS)
    return {role: source.columns[role] for role in ("user", "item")}


def read_pairs(pairs: Inputs, columns: Columns = None, *, encoding: str | None = None) -> pa.Table:
    """Return the `user` and `item` of every row, in order.

    A broken row is an error, since results are matched to the rows by position.
    """
    options = ReadOptions.checked({"columns": columns, "encoding": encoding}, "the pairs")
    tables = []
    for source in open_sources(pairs, options, PAIRS):
        for piece in source.pieces():
            batch = piece.read()
            if len(batch.skipped):
                [row] = batch.skipped.slice(0, 1).to_pylist()
                raise RaytrainError(
                    f"{row['file']}, {row['place']}: {row['reason']} ({row['content'][:120]!r}); "
                    "every row needs a user and an item"
                )
            tables.append(batch.reviews.select(["user", "item"]))
    return pa.concat_tables(tables).combine_chunks()
