"""Finding the aspects in reviews."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raytrain.keys import mix
from raytrain.text.ragged import Array, offsets_of, row_sums, rows_at, runs
from raytrain.text.tokens import Tokens

Terms = Sequence[Sequence[str]]  # For each aspect, the words and phrases that name it.


@dataclass(frozen=True)
class Mentions:
    places: Array  # Of each mention's last token, ascending.
    aspects: Array


def find_names(names: Tokens, terms: Terms) -> Mentions:
    """The given mentions that are of these aspects."""
    owners = np.array([aspect for aspect, group in enumerate(terms) for _ in group] + [-1])
    spellings = pa.array([term for group in terms for term in group], pa.string())
    aspects = owners[names.rows_in(spellings)].take(names.ids)
    places = np.flatnonzero(aspects >= 0)
    return Mentions(places, aspects[places])


def find_phrases(tokens: Tokens, terms: Terms) -> Mentions:
    """Where texts use these terms. Of terms that overlap, the longest wins: "battery life" is not also "battery"."""
    phrases = [(term.split(), aspect) for aspect, group in enumerate(terms) for term in group]
    words = sorted({word for phrase, _ in phrases for word in phrase})
    codes = {word: code for code, word in enumerate(words, 1)}
    coded = (tokens.rows_in(pa.array(words, pa.string())) + 1).astype(np.uint64)
    places = np.flatnonzero((coded > 0).take(tokens.ids))
    found = coded[tokens.ids[places]]
    aspects, free = np.full(len(places), -1), np.ones(len(places), bool)
    for size in sorted({len(phrase) for phrase, _ in phrases}, reverse=True):
        wanted = np.array(
            [[aspect, *map(codes.get, phrase)] for phrase, aspect in phrases if len(phrase) == size]
        )
        ends = np.arange(size - 1, len(places))
        spans = ends[places[ends] - places[ends - size + 1] == size - 1, None] + np.arange(
            1 - size, 1
        )
        spans = spans[free[spans].all(axis=1)]
        keys, first = np.unique(_phrase_keys(wanted[:, 1:].astype(np.uint64)), return_index=True)
        seen = _phrase_keys(found[spans])
        nearest = np.searchsorted(keys, seen).clip(max=len(keys) - 1)
        matched = keys[nearest] == seen
        aspects[spans[matched, -1]] = wanted[first[nearest[matched]], 0]
        free[spans[matched]] = False
    return Mentions(places[aspects >= 0], aspects[aspects >= 0])


def _phrase_keys(words: Array) -> Array:
    keys = words[:, 0]
    for column in words.T[1:]:
        keys = mix(keys, column)
    return keys


def tally(
    mentions: Mentions, sentiments: Array, offsets: Array
) -> tuple[Array, Array, Array, Array]:
    """Each review's distinct aspects, their numbers of mentions and mean sentiments, and the reviews' offsets."""
    rows = rows_at(offsets, mentions.places)
    cells = rows << 16 | mentions.aspects
    order = np.argsort(cells, kind="stable")
    edges = runs(cells[order])
    first = order[edges[:-1]]
    starts = offsets_of(np.bincount(rows[first], minlength=len(offsets) - 1))
    return mentions.aspects[first], np.diff(edges), row_means(sentiments[order], edges), starts


def row_means(sentiments: Array, offsets: Array) -> Array:
    """Each row's mean, or 0 for an empty one."""
    unit = 2.0**24
    return (
        row_sums(np.rint(sentiments * unit).astype(np.int64), offsets)
        / unit
        / np.diff(offsets).clip(min=1)
    )
