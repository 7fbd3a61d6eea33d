"""Bags of words, and the choice of the words that go in them."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from raytrain.text.english import STOP_WORDS
from raytrain.text.ragged import Array, runs
from raytrain.text.tokens import Tokens


def bags(tokens: Tokens, columns: Array, width: int) -> tuple[Array, Array, Array]:
    """Count each review's terms by `columns[term]`, leaving out those at -1. Gives columns, counts and offsets."""
    bits = width.bit_length()
    # Half the width sorts twice as fast.
    cell: type[np.unsignedinteger] = np.uint32 if (len(tokens) + 1) << bits <= 2**32 else np.uint64
    found = pc.take(columns.astype(np.int32), tokens.ids).to_numpy()
    starts = np.arange(len(tokens) + 1, dtype=cell) << cell(bits)
    cells = np.repeat(starts[:-1], np.diff(tokens.offsets))
    cells = np.add(cells, found, out=cells, dtype=cell, casting="unsafe").compress(found >= 0)
    cells.sort()
    edges = runs(cells)
    cells = cells.take(edges[:-1])
    return cells & cell(2**bits - 1), np.diff(edges), np.searchsorted(cells, starts)


def is_content(tokens: Tokens) -> Array:
    """For each term, whether it may be in a vocabulary: no stop word, mark, number or lone Latin letter."""
    lettered = pc.match_substring_regex(tokens.terms, r"\pL.|.\pL|^[^\p{Latin}\PL]$").to_numpy(
        zero_copy_only=False
    )
    return lettered & ~tokens.among(STOP_WORDS)


def count_words(tokens: Tokens) -> pl.DataFrame:
    """Each content word, and the number of reviews that have it."""
    width = len(tokens.terms)
    words, _, _ = bags(tokens, np.where(is_content(tokens), np.arange(width), -1), width)
    counts = pl.DataFrame(
        {"word": tokens.terms, "reviews": np.bincount(words.astype(np.intp), minlength=width)}
    )
    return counts.filter(pl.col("reviews") > 0)


def most_used(counts: pl.DataFrame, size: int) -> pl.DataFrame:
    """Add up tables of `count_words`, and keep the top. Ties go by spelling, so the order of rows doesn't matter."""
    totals = counts.group_by("word").agg(pl.col("reviews").sum())
    return totals.sort("reviews", "word", descending=[True, False]).head(size)


def index_type(size: int) -> pa.DataType:
    return pa.uint16() if size <= 2**16 else pa.int32()
