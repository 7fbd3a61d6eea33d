"""Bags of words, and the choice of the words that go in them."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from raytrain.text.english import STOP_WORDS
from raytrain.text.ragged import Array, run_offsets
from raytrain.text.tokens import Tokens

# Two or more characters with a letter among them, or one letter that isn't Latin.
_WORD_LIKE = r"\pL.|.\pL|^[^\p{Latin}\PL]$"


class BagOfWords(NamedTuple):
    """A reviews x columns matrix of counts, in CSR layout."""

    columns: Array  # (entries,), ascending within a review
    counts: Array  # (entries,)
    offsets: Array  # (reviews + 1,)


def bag_of_words(tokens: Tokens, column_of_term: Array, n_columns: int) -> BagOfWords:
    """Count each review's tokens by column.

    `column_of_term` has the shape (terms,). A term whose column is -1 is left out.
    """
    # Each token gets a key with its review in the high bits and its column in the low ones, so
    # that one sort brings together the tokens of each entry. 32 bits sort twice as fast as 64.
    column_bits = n_columns.bit_length()
    fits_32_bits = (len(tokens) + 1) << column_bits <= 2**32
    key_type: type[np.unsignedinteger] = np.uint32 if fits_32_bits else np.uint64
    review_keys = np.arange(len(tokens) + 1, dtype=key_type) << key_type(column_bits)

    token_columns = pc.take(column_of_term.astype(np.int32), tokens.ids).to_numpy()
    keys = np.repeat(review_keys[:-1], np.diff(tokens.offsets))
    np.add(keys, token_columns, out=keys, dtype=key_type, casting="unsafe")
    keys = keys.compress(token_columns >= 0)
    keys.sort()

    runs = run_offsets(keys)
    keys = keys.take(runs[:-1])
    return BagOfWords(
        columns=keys & key_type(2**column_bits - 1),
        counts=np.diff(runs),
        offsets=np.searchsorted(keys, review_keys),
    )


def is_content(tokens: Tokens) -> Array:
    """Return whether each term is a content word, which a vocabulary may hold, shape (terms,).

    Stop words, marks, numbers and lone Latin letters are not.
    """
    word_like = pc.match_substring_regex(tokens.terms, _WORD_LIKE).to_numpy(zero_copy_only=False)
    return word_like & ~tokens.term_mask(STOP_WORDS)


def count_words(tokens: Tokens) -> pl.DataFrame:
    """Return document frequencies: each content `word`, and the number of `reviews` that use it."""
    n_terms = len(tokens.terms)
    column_of_term = np.where(is_content(tokens), np.arange(n_terms), -1)
    columns = bag_of_words(tokens, column_of_term, n_terms).columns
    reviews = np.bincount(columns.astype(np.intp), minlength=n_terms)
    counts = pl.DataFrame({"word": tokens.terms, "reviews": reviews})
    return counts.filter(pl.col("reviews") > 0)


def top_words(counts: pl.DataFrame, size: int) -> pl.DataFrame:
    """Add up rows of `count_words` by word, and return the `size` words with the most reviews.

    Ties are broken alphabetically, so the order of the rows doesn't matter.
    """
    totals = counts.group_by("word").agg(pl.col("reviews").sum())
    return totals.sort("reviews", "word", descending=[True, False]).head(size)


def index_type(size: int) -> pa.DataType:
    """Return the type in which shards store indices into a vocabulary of `size` words."""
    return pa.uint16() if size <= 2**16 else pa.int32()
