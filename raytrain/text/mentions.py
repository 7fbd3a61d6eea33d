"""Finding the mentions of known aspects in reviews."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raytrain.ops.keys import mix
from raytrain.text.ragged import Array, offsets_from_sizes, row_means, rows_at, run_offsets
from raytrain.text.tokens import Tokens

Terms = Sequence[Sequence[str]]  # For each aspect, the words and phrases that name it.

_NO_ASPECT = -1
_ASPECT_BITS = 16  # Shards store an aspect's number in as many.


@dataclass(frozen=True)
class Mentions:
    """Where aspects are mentioned in some `Tokens`.

    Attributes:
        positions: The position of each mention's last token, ascending, shape (mentions,).
        aspects: The number of each mention's aspect, shape (mentions,).
    """

    positions: Array
    aspects: Array


@dataclass(frozen=True)
class ReviewAspects:
    """A ragged array with an entry for each distinct aspect that a review mentions.

    Attributes:
        aspects: The aspect's number, ascending within a review, shape (entries,).
        counts: How often the review mentions it, shape (entries,).
        sentiments: The mean sentiment of those mentions, shape (entries,).
        offsets: Where each review's entries begin and end, shape (reviews + 1,).
    """

    aspects: Array
    counts: Array
    sentiments: Array
    offsets: Array


def find_given(given: Tokens, terms: Terms) -> Mentions:
    """Return those of the given mentions whose name is one of the aspects' `terms`."""
    all_terms = pa.array([term for group in terms for term in group], pa.string())
    owners = [aspect for aspect, group in enumerate(terms) for _ in group]
    # A name that is not a term has the index -1, and so reads the last entry.
    aspect_of_name = np.array([*owners, _NO_ASPECT])[given.term_indices(all_terms)]
    aspects = aspect_of_name.take(given.ids)
    positions = np.flatnonzero(aspects != _NO_ASPECT)
    return Mentions(positions, aspects[positions])


def find_phrases(tokens: Tokens, terms: Terms) -> Mentions:
    """Return where the texts use the aspects' `terms`, each of one or more words.

    Of terms that overlap, the longest wins: "battery life" is not also "battery".
    """
    phrases = [(term.split(), aspect) for aspect, group in enumerate(terms) for term in group]

    # The phrases' words get codes from 1. Only the tokens that have a code are candidates.
    words = sorted({word for phrase, _ in phrases for word in phrase})
    code_of_word = {word: code for code, word in enumerate(words, start=1)}
    code_of_term = (tokens.term_indices(pa.array(words, pa.string())) + 1).astype(np.uint64)
    positions = np.flatnonzero((code_of_term > 0).take(tokens.ids))
    codes = code_of_term[tokens.ids[positions]]

    aspects = np.full(len(positions), _NO_ASPECT)
    is_unclaimed = np.ones(len(positions), bool)
    for length in sorted({len(phrase) for phrase, _ in phrases}, reverse=True):
        of_length = [(phrase, aspect) for phrase, aspect in phrases if len(phrase) == length]
        phrase_codes = [[code_of_word[word] for word in phrase] for phrase, _ in of_length]
        phrase_aspects = np.array([aspect for _, aspect in of_length])

        ngrams = _ngrams(positions, length)
        ngrams = ngrams[is_unclaimed[ngrams].all(axis=1)]
        matched, phrase_index = _match_rows(codes[ngrams], np.array(phrase_codes, np.uint64))
        aspects[ngrams[matched, -1]] = phrase_aspects[phrase_index]
        is_unclaimed[ngrams[matched]] = False

    is_mention = aspects != _NO_ASPECT
    return Mentions(positions[is_mention], aspects[is_mention])


def group_by_review(mentions: Mentions, sentiments: Array, offsets: Array) -> ReviewAspects:
    """Merge each review's mentions of the same aspect.

    `sentiments` has the shape (mentions,). `offsets` are those of the tokens that were searched.
    """
    reviews = rows_at(offsets, mentions.positions)
    keys = (reviews << _ASPECT_BITS) | mentions.aspects
    order = np.argsort(keys, kind="stable")
    runs = run_offsets(keys[order])
    first_mentions = order[runs[:-1]]
    aspects_per_review = np.bincount(reviews[first_mentions], minlength=len(offsets) - 1)
    return ReviewAspects(
        aspects=mentions.aspects[first_mentions],
        counts=np.diff(runs),
        sentiments=row_means(sentiments[order], runs),
        offsets=offsets_from_sizes(aspects_per_review),
    )


def _ngrams(positions: Array, length: int) -> Array:
    """Return the indices of every `length` adjacent `positions`, shape (n-grams, length)."""
    last = np.arange(length - 1, len(positions))
    first = last - (length - 1)
    is_adjacent = positions[last] - positions[first] == length - 1
    return first[is_adjacent, None] + np.arange(length)


def _match_rows(rows: Array, table: Array) -> tuple[Array, Array]:
    """Look up `rows`, shape (rows, length), among the rows of `table`.

    Returns whether each was found, shape (rows,), and for those that were, their first index there.
    """
    table_keys, first_index = np.unique(_hash_rows(table), return_index=True)
    keys = _hash_rows(rows)
    nearest = np.searchsorted(table_keys, keys).clip(max=len(table_keys) - 1)
    matched = table_keys[nearest] == keys
    return matched, first_index[nearest[matched]]


def _hash_rows(rows: Array) -> Array:
    """Return a 64-bit key for each row, shape (rows,)."""
    keys = rows[:, 0]
    for column in rows.T[1:]:
        keys = mix(keys, column)
    return keys
