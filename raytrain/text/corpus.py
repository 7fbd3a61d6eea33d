"""What reviews say: their tokens, and the aspect mentions that came with them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytrain.text.ragged import Array, from_lists, offsets_of, row_sums, take_rows
from raytrain.text.tokens import Tokens, tokenize


@dataclass(frozen=True)
class Corpus:
    tokens: Tokens
    given: Tokens  # An aspect's name for each given mention.
    given_sentiments: Array

    def __len__(self) -> int:
        return len(self.tokens)

    @classmethod
    def of(cls, reviews: pa.Table) -> "Corpus":
        """From the columns `text` and `aspects`, either of which may be absent."""
        texts = (
            reviews["text"]
            if "text" in reviews.column_names
            else pa.nulls(len(reviews), pa.string())
        )
        if "aspects" not in reviews.column_names or reviews["aspects"].null_count == len(reviews):
            none = Tokens.of(pa.array([], pa.string()), np.zeros(len(reviews) + 1, np.int64))
            return cls(tokenize(texts), none, np.zeros(0, np.float32))
        mentions, offsets = from_lists(reviews["aspects"].combine_chunks())
        names = pc.utf8_lower(
            pc.utf8_trim_whitespace(pc.struct_field(mentions, "aspect").cast(pa.string()))
        )
        named = (
            pc.match_substring_regex(names, r"[\pL\pN]")
            .fill_null(False)
            .to_numpy(zero_copy_only=False)
        )
        sentiments = (
            pc.struct_field(mentions, "sentiment").cast(pa.float32()).to_numpy(zero_copy_only=False)
        )
        given = Tokens.of(names.filter(named), offsets_of(row_sums(named, offsets)))
        return cls(tokenize(texts), given, np.nan_to_num(sentiments[named]).clip(-1, 1))

    @classmethod
    def joined(cls, parts: Sequence["Corpus"]) -> "Corpus":
        return cls(
            Tokens.joined([part.tokens for part in parts]),
            Tokens.joined([part.given for part in parts]),
            np.concatenate([part.given_sentiments for part in parts]),
        )

    def take(self, rows: Array) -> "Corpus":
        sentiments = take_rows(self.given_sentiments, self.given.offsets, rows)[0]
        return Corpus(self.tokens.take(rows), self.given.take(rows), sentiments)

    def sizes(self) -> Array:
        """The tokens and given mentions in each review."""
        return np.diff(self.tokens.offsets) + np.diff(self.given.offsets)

    def to_table(self) -> pa.Table:
        """One row that holds it all, for a file."""
        columns = {
            "terms": self.tokens.terms,
            "tokens": self.tokens.lists(),
            "names": self.given.terms,
            "given": self.given.lists(),
            "sentiments": pa.array(self.given_sentiments),
        }
        return pa.table(
            {name: pa.LargeListArray.from_arrays([0, len(c)], c) for name, c in columns.items()}
        )

    @classmethod
    def from_table(cls, table: pa.Table) -> "Corpus":
        terms, tokens, names, given, sentiments = (column[0].values for column in table.columns)
        return cls(
            Tokens.from_lists(terms, tokens), Tokens.from_lists(names, given), sentiments.to_numpy()
        )
