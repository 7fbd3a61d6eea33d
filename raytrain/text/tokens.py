"""The tokeniser: from text to integer token ids.

Splitting at white space is the only work done on every byte. Case, punctuation, HTML entities and
contractions are normalised once for each distinct raw token, of which there are a hundred times
fewer.
"""

import html
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from raytrain.text.ragged import Array, from_lists, offsets_from_sizes, row_sums, take_rows

# All punctuation becomes one of two marks, which have the lowest ids: `ids > STOP` finds the words.
MARKS = [",", "."]
COMMA = 0  # Ends a clause.
STOP = 1  # Ends a sentence.
LONGEST_WORD = 40  # In characters. Anything longer is an address or a held-down key.

_HTML_TAG = r"</?[a-zA-Z][a-zA-Z0-9]*(?:\s[^<>]{0,500})?/?>"
_HTML_ENTITY = r"&#?\w{1,8};"
# Regular expressions and their replacements, applied in this order to lower-case text.
_REPLACEMENTS = [
    # Contractions.
    (r"[\u2018\u2019\u00b4`]", "'"),
    (r"\b(?:can'?t|cannot)\b", "can not"),
    (r"\bwon'?t\b", "will not"),
    (r"\b(do|does|did|is|are|was|were|has|have|had|would|could|should)nt\b", "$1 not"),
    (r"n't\b", " not"),
    (r"'(?:s|m|d|re|ve|ll)\b", " "),
    # Punctuation.
    (r"[.!?\u3002]+", "."),
    (r"[;()\u2013\u2014\u3001]|--+|^-$|:(?:$|\B)", ","),
    # Overlong words.
    (rf"[\p{{Latin}}\d]{{{LONGEST_WORD + 1},}}", " "),
]
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}"
_TOKEN = "|".join(
    [
        r"\d+(?:[.,:]\d+)+",  # A number such as 3.5 or 10:30.
        rf"[{_UNSPACED_SCRIPTS}]",  # One character of a script that is written without spaces.
        rf"[\p{{L}}\p{{M}}\p{{N}}--{_UNSPACED_SCRIPTS}]+",  # A word.
        r"[.,]",  # A mark.
    ]
)


@dataclass(frozen=True)
class Tokens:
    """Tokenised reviews, as a ragged array of ids with its own dictionary.

    Attributes:
        terms: The string of each id, shape (terms,): MARKS, then the distinct words, sorted.
        ids: Every review's tokens end to end, shape (tokens,). A text always ends with STOP.
        offsets: Where each review's tokens begin and end, shape (reviews + 1,).
    """

    terms: pa.Array
    ids: Array
    offsets: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @classmethod
    def from_lists(cls, terms: pa.Array, lists: pa.Array) -> "Tokens":
        """Build from a dictionary and an Arrow list of ids for each review."""
        ids, offsets = from_lists(lists)
        return cls(terms, ids.to_numpy(), offsets)

    @classmethod
    def from_strings(cls, strings: pa.Array, offsets: Array) -> "Tokens":
        """Build from a ragged array of strings, each of which is one token as it stands."""
        strings = strings.cast(pa.large_string())
        terms = _build_dictionary([strings])
        return cls(terms, _look_up(terms, strings), offsets)

    @classmethod
    def concat(cls, parts: Sequence["Tokens"]) -> "Tokens":
        """Concatenate the parts' reviews, under a new dictionary of the terms that they use."""
        used_terms = [part.terms.filter(part.term_counts() > 0) for part in parts]
        terms = _build_dictionary(used_terms)
        ids = np.concatenate([_look_up(terms, part.terms).take(part.ids) for part in parts])
        sizes = np.concatenate([np.diff(part.offsets) for part in parts])
        return cls(terms, ids, offsets_from_sizes(sizes))

    def to_lists(self) -> pa.Array:
        """Return an Arrow list of ids for each review."""
        return pa.LargeListArray.from_arrays(self.offsets, self.ids)

    def take(self, rows: Array) -> "Tokens":
        """Return the reviews at `rows`, under the same dictionary."""
        ids, offsets = take_rows(self.ids, self.offsets, rows)
        return Tokens(self.terms, ids, offsets)

    def lengths(self) -> Array:
        """Return the number of words in each review, without marks, shape (reviews,)."""
        return row_sums(self.ids > STOP, self.offsets)

    def term_counts(self) -> Array:
        """Return how often each term occurs, shape (terms,)."""
        return np.bincount(self.ids, minlength=len(self.terms))

    def term_mask(self, words: Collection[str]) -> Array:
        """Return whether each term is one of `words`, shape (terms,)."""
        wanted = pa.array(list(words), self.terms.type)
        return pc.is_in(self.terms, wanted).to_numpy(zero_copy_only=False)

    def term_indices(self, words: pa.Array | pa.ChunkedArray) -> Array:
        """Return each term's index in `words`, or -1 if it isn't there, shape (terms,)."""
        indices = pc.index_in(self.terms, words.cast(self.terms.type))
        return indices.fill_null(-1).to_numpy()


def tokenize(texts: pa.Array | pa.ChunkedArray) -> Tokens:
    """Split each text into lower-case words and marks. A null gives a review without tokens."""
    texts = _strip_html_tags(texts.cast(pa.large_string()))
    raw_tokens, raw_offsets = _split_at_white_space(texts)
    encoded = raw_tokens.dictionary_encode()

    # A raw token such as "don't," stands for any number of tokens, so it is a ragged row itself.
    normalized = _normalize(pl.Series(encoded.dictionary))
    strings, string_offsets = from_lists(normalized.to_arrow())
    of_distinct_raw_tokens = Tokens.from_strings(strings, string_offsets)
    of_raw_tokens = of_distinct_raw_tokens.take(encoded.indices)
    return Tokens(of_raw_tokens.terms, of_raw_tokens.ids, of_raw_tokens.offsets[raw_offsets])


def _strip_html_tags(texts: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Replace each tag with a full stop."""
    column = pl.Series(texts)
    if not column.str.contains("<", literal=True).any():
        return texts
    return column.str.replace_all(_HTML_TAG, " . ").to_arrow()


def _split_at_white_space(texts: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """Add a full stop to each text, and return the raw tokens and the texts' offsets among them.

    A raw token keeps the blank that ends it, so the tokens are the texts' own bytes under new
    offsets. Arrow's split copies each token, and takes five times as long.
    """
    full_stop = pa.scalar(". ", texts.type)
    separator = pa.scalar(" ", texts.type)
    terminated = pc.binary_join_element_wise(texts, full_stop, separator)
    if isinstance(terminated, pa.ChunkedArray):
        terminated = terminated.combine_chunks()
    if terminated.null_count == len(terminated):
        return pa.array([], texts.type), np.zeros(len(terminated) + 1, np.int64)

    _, offset_buffer, byte_buffer = terminated.buffers()
    text_starts = np.frombuffer(offset_buffer, np.int64, len(terminated) + 1)
    text_bytes = np.frombuffer(byte_buffer, np.uint8, text_starts[-1])
    follows_blank = np.ones(len(text_bytes) + 1, bool)
    np.less_equal(text_bytes, ord(" "), out=follows_blank[1:])
    token_starts = np.flatnonzero(follows_blank)
    buffers = [None, pa.py_buffer(token_starts), byte_buffer]
    raw_tokens = pa.Array.from_buffers(texts.type, len(token_starts) - 1, buffers)
    return raw_tokens, token_starts.searchsorted(text_starts)


def _normalize(raw_tokens: pl.Series) -> pl.Series:
    """Return the list of words and marks that each raw token stands for."""
    with_entities = raw_tokens.str.contains(_HTML_ENTITY).arg_true()
    if len(with_entities):
        unescaped = [html.unescape(token) for token in raw_tokens.gather(with_entities)]
        raw_tokens = raw_tokens.scatter(with_entities, unescaped)
    token = pl.first().str.strip_chars().str.normalize("NFKC").str.to_lowercase()
    for pattern, replacement in _REPLACEMENTS:
        token = token.str.replace_all(pattern, replacement)
    return raw_tokens.to_frame().select(token.str.extract_all(_TOKEN)).to_series()


def _build_dictionary(groups: Sequence[pa.Array]) -> pa.Array:
    """Return MARKS, then the distinct other strings of all `groups`, sorted."""
    marks = pa.array(MARKS, pa.large_string())
    distinct = pa.chunked_array(groups, marks.type).unique()
    words = distinct.filter(pc.invert(pc.is_in(distinct, marks)))
    return pa.concat_arrays([marks, words.sort()])


def _look_up(terms: pa.Array, strings: pa.Array) -> Array:
    """Return each string's id in `terms`, or STOP, in the smallest type that holds every id."""
    id_type = np.uint16 if len(terms) <= 2**16 else np.int32
    ids = pc.index_in(strings, terms).fill_null(STOP)
    return ids.to_numpy().astype(id_type)
