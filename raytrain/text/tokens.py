"""Text to integer tokens.

Splitting at white space is the only work done on every byte. Case, punctuation, entities and contractions are dealt
with once for each distinct raw token, of which there are a hundred times fewer.
"""

import html
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from raytrain.text.ragged import Array, from_lists, offsets_of, row_sums, take_rows

COMMA, STOP = 0, 1  # The ids of a clause's end and a sentence's end, which sort before every word.
MARKS = [",", "."]
LONGEST_WORD = 40  # In characters. Anything longer is an address or a held-down key.

_TAG = r"</?[a-zA-Z][a-zA-Z0-9]*(?:\s[^<>]{0,500})?/?>"
_CONTRACTIONS = [
    (r"[\u2018\u2019\u00b4`]", "'"),
    (r"\b(?:can'?t|cannot)\b", "can not"),
    (r"\bwon'?t\b", "will not"),
    (r"\b(do|does|did|is|are|was|were|has|have|had|would|could|should)nt\b", "$1 not"),
    (r"n't\b", " not"),
    (r"'(?:s|m|d|re|ve|ll)\b", " "),
]
# Scripts written without spaces give a token for each character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_TOKEN = rf"\d+(?:[.,:]\d+)+|[{_UNSPACED}]|[\p{{L}}\p{{M}}\p{{N}}--{_UNSPACED}]+|[.,]"


@dataclass(frozen=True)
class Tokens:
    """Reviews as runs of rows of `terms`. Every review that has a text ends with STOP."""

    terms: pa.Array  # Distinct and sorted, so MARKS come first.
    ids: Array
    offsets: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @classmethod
    def from_lists(cls, terms: pa.Array, lists: pa.Array) -> "Tokens":
        ids, offsets = from_lists(lists)
        return cls(terms, ids.to_numpy(), offsets)

    @classmethod
    def of(cls, names: pa.Array, offsets: Array) -> "Tokens":
        """Tokens from strings that need no more splitting."""
        names = names.cast(pa.large_string())
        terms = _dictionary([names])
        return cls(terms, _rows_in(terms, names), offsets)

    @classmethod
    def joined(cls, parts: Sequence["Tokens"]) -> "Tokens":
        """All the parts' reviews, with only the terms that they use."""
        used = [
            part.terms.filter(np.bincount(part.ids, minlength=len(part.terms)) > 0)
            for part in parts
        ]
        terms = _dictionary(used)
        ids = np.concatenate([_rows_in(terms, part.terms).take(part.ids) for part in parts])
        return cls(
            terms, ids, offsets_of(np.concatenate([np.diff(part.offsets) for part in parts]))
        )

    def lists(self) -> pa.Array:
        return pa.LargeListArray.from_arrays(self.offsets, self.ids)

    def take(self, rows: Array) -> "Tokens":
        return Tokens(self.terms, *take_rows(self.ids, self.offsets, rows))

    def lengths(self) -> Array:
        """The number of words in each review."""
        return row_sums(self.ids > STOP, self.offsets)

    def among(self, words: Collection[str]) -> Array:
        """For each term, whether it is one of `words`."""
        return pc.is_in(self.terms, pa.array(list(words), self.terms.type)).to_numpy(
            zero_copy_only=False
        )

    def rows_in(self, words: pa.Array | pa.ChunkedArray) -> Array:
        """For each term, its row in `words`, or -1."""
        return pc.index_in(self.terms, words.cast(self.terms.type)).fill_null(-1).to_numpy()


def tokenize(texts: pa.Array | pa.ChunkedArray) -> Tokens:
    texts = texts.cast(pa.large_string())
    column = pl.Series(texts)
    if column.str.contains("<", literal=True).any():
        texts = column.str.replace_all(_TAG, " . ").to_arrow()
    raw, raw_offsets = _split(texts)
    encoded = raw.dictionary_encode()
    spelt = Tokens.of(*from_lists(_normalized(pl.Series(encoded.dictionary)).to_arrow()))
    expanded = spelt.take(encoded.indices)
    return Tokens(spelt.terms, expanded.ids, expanded.offsets[raw_offsets])


def _split(texts: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """Raw tokens, and the texts' offsets among them, with a full stop added to each text.

    A token keeps the blank that ends it, so the tokens are the same bytes under new offsets. Arrow's own split
    copies each token, and takes five times as long.
    """
    ended = pc.binary_join_element_wise(
        texts, *(pa.scalar(part, texts.type) for part in (". ", " "))
    )
    ended = ended.combine_chunks() if isinstance(ended, pa.ChunkedArray) else ended
    if ended.null_count == len(ended):
        return pa.array([], texts.type), np.zeros(len(ended) + 1, np.int64)
    _, starts, data = ended.buffers()
    bounds = np.frombuffer(starts, np.int64, len(ended) + 1)
    is_start = np.ones(bounds[-1] + 1, bool)
    np.less_equal(np.frombuffer(data, np.uint8, bounds[-1]), ord(" "), out=is_start[1:])
    cuts = np.flatnonzero(is_start)
    return pa.Array.from_buffers(
        texts.type, len(cuts) - 1, [None, pa.py_buffer(cuts), data]
    ), cuts.searchsorted(bounds)


def _normalized(raw: pl.Series) -> pl.Series:
    """The words and marks of each raw token."""
    escaped = raw.str.contains(r"&#?\w{1,8};").arg_true()
    if len(escaped):
        raw = raw.scatter(escaped, [html.unescape(token) for token in raw.gather(escaped)])
    token = pl.first().str.strip_chars().str.normalize("NFKC").str.to_lowercase()
    for pattern, replacement in _CONTRACTIONS:
        token = token.str.replace_all(pattern, replacement)
    token = token.str.replace_all(r"[.!?\u3002]+", ".").str.replace_all(
        r"[;()\u2013\u2014\u3001]|--+|^-$|:(?:$|\B)", ","
    )
    token = token.str.replace_all(rf"[\p{{Latin}}\d]{{{LONGEST_WORD + 1},}}", " ")
    return raw.to_frame().select(token.str.extract_all(_TOKEN)).to_series()


def _dictionary(groups: Sequence[pa.Array]) -> pa.Array:
    marks = pa.array(MARKS, pa.large_string())
    words = pa.chunked_array(groups, marks.type).unique()
    return pa.concat_arrays([marks, words.filter(pc.invert(pc.is_in(words, marks))).sort()])


def _rows_in(terms: pa.Array, words: pa.Array) -> Array:
    return (
        pc.index_in(words, terms)
        .fill_null(STOP)
        .to_numpy()
        .astype(np.uint16 if len(terms) <= 2**16 else np.int32)
    )
