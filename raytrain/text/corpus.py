"""Tokenised reviews, together with any aspect mentions that came with them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytrain.text.ragged import Array, from_lists, offsets_from_sizes, row_sums, take_rows
from raytrain.text.tokens import Tokens, tokenize


@dataclass(frozen=True)
class Corpus:
    """Reviews' text, and their given mentions: those in the input's `aspects` column.

    Attributes:
        tokens: Each review's text.
        given: Each review's given mentions. A mention is one token, its aspect's name.
        given_sentiments: Each given mention's sentiment in [-1, 1], shape (given mentions,).
    """

    tokens: Tokens
    given: Tokens
    given_sentiments: Array

    def __len__(self) -> int:
        return len(self.tokens)

    @classmethod
    def from_reviews(cls, reviews: pa.Table) -> "Corpus":
        """Build from the columns `text` and `aspects`, either of which may be absent."""
        if "text" in reviews.column_names:
            texts = reviews["text"]
        else:
            texts = pa.nulls(len(reviews), pa.string())
        given, given_sentiments = _read_given_mentions(reviews)
        return cls(tokenize(texts), given, given_sentiments)

    @classmethod
    def concat(cls, parts: Sequence["Corpus"]) -> "Corpus":
        """Concatenate the parts' reviews, keeping only the terms that they use."""
        return cls(
            tokens=Tokens.concat([part.tokens for part in parts]),
            given=Tokens.concat([part.given for part in parts]),
            given_sentiments=np.concatenate([part.given_sentiments for part in parts]),
        )

    def take(self, rows: Array) -> "Corpus":
        """Return the reviews at `rows`."""
        sentiments, _ = take_rows(self.given_sentiments, self.given.offsets, rows)
        return Corpus(self.tokens.take(rows), self.given.take(rows), sentiments)

    def sizes(self) -> Array:
        """Return each review's number of tokens plus given mentions, shape (reviews,)."""
        return np.diff(self.tokens.offsets) + np.diff(self.given.offsets)

    def to_table(self) -> pa.Table:
        """Serialise to a table of one row, in which each cell is a list that holds one array."""
        arrays = {
            "terms": self.tokens.terms,
            "tokens": self.tokens.to_lists(),
            "names": self.given.terms,
            "given": self.given.to_lists(),
            "sentiments": pa.array(self.given_sentiments),
        }
        columns = {
            name: pa.LargeListArray.from_arrays([0, len(array)], array)
            for name, array in arrays.items()
        }
        return pa.table(columns)

    @classmethod
    def from_table(cls, table: pa.Table) -> "Corpus":
        """Read what `to_table` wrote."""
        arrays = {name: table[name][0].values for name in table.column_names}
        return cls(
            tokens=Tokens.from_lists(arrays["terms"], arrays["tokens"]),
            given=Tokens.from_lists(arrays["names"], arrays["given"]),
            given_sentiments=arrays["sentiments"].to_numpy(),
        )


def _read_given_mentions(reviews: pa.Table) -> tuple[Tokens, Array]:
    """Return the names and the sentiments in `aspects`. A mention without a name is dropped."""
    if "aspects" not in reviews.column_names or reviews["aspects"].null_count == len(reviews):
        no_names = pa.array([], pa.string())
        empty_rows = np.zeros(len(reviews) + 1, np.int64)
        return Tokens.from_strings(no_names, empty_rows), np.zeros(0, np.float32)

    mentions, offsets = from_lists(reviews["aspects"].combine_chunks())
    names = pc.struct_field(mentions, "aspect").cast(pa.string())
    names = pc.utf8_lower(pc.utf8_trim_whitespace(names))
    has_letter_or_digit = pc.match_substring_regex(names, r"[\pL\pN]").fill_null(False)
    kept = has_letter_or_digit.to_numpy(zero_copy_only=False)
    kept_offsets = offsets_from_sizes(row_sums(kept, offsets))

    sentiments = pc.struct_field(mentions, "sentiment").cast(pa.float32())
    kept_sentiments = sentiments.to_numpy(zero_copy_only=False)[kept]
    kept_sentiments = np.nan_to_num(kept_sentiments).clip(-1, 1)
    return Tokens.from_strings(names.filter(kept), kept_offsets), kept_sentiments
