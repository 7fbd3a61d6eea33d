"""The sentiment, from -1 to 1, of whole reviews and of mentions. 0 is the tone of the domain's average review."""

import numpy as np

from raytrain.text.clauses import clause_ends
from raytrain.text.polarity import UNIT, damping
from raytrain.text.ragged import Array, row_sums, rows_at
from raytrain.text.tokens import Tokens

CLAUSE_GAIN = 1.3
TONE = 0.75


def review_sentiments(tokens: Tokens, polarities: Array, lengths: Array) -> Array:
    return np.tanh(row_sums(polarities, tokens.offsets) / UNIT * damping(lengths))


def mention_sentiments(tokens: Tokens, polarities: Array, places: Array, tones: Array) -> Array:
    """The sentiment of the clause around each of `places`. As far as it is undecided, the review's fills in.

    A clause beyond TONE / (1 + TONE) keeps its sign whatever the rest of the review says.
    """
    edges = np.append(0, clause_ends(tokens) + 1)
    clauses = rows_at(edges, places)
    own = np.tanh(
        CLAUSE_GAIN
        * row_sums(polarities, edges)[clauses]
        / UNIT
        / np.sqrt(np.diff(edges)[clauses] + 2)
    )
    return own + TONE * (1 - np.abs(own)) * tones[rows_at(tokens.offsets, places)]
