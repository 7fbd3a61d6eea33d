"""The sentiment, from -1 to 1, of whole reviews and of mentions.

0 is the sentiment of the domain's average review. A whole review's sentiment is called its tone.
"""

import numpy as np

from raytrain.text.clauses import clause_ends
from raytrain.text.polarity import UNIT, length_normalization
from raytrain.text.ragged import Array, row_sums, rows_at
from raytrain.text.tokens import Tokens

CLAUSE_GAIN = 1.3  # Multiplies a clause's summed polarity.
TONE_WEIGHT = 0.75  # The share of the review's tone that a neutral clause takes on.


def review_sentiments(tokens: Tokens, polarities: Array, lengths: Array) -> Array:
    """Return each review's sentiment, shape (reviews,).

    `polarities` are from `token_polarities`, and `lengths` from `Tokens.lengths`.
    """
    summed_polarity = row_sums(polarities, tokens.offsets) / UNIT
    return np.tanh(summed_polarity * length_normalization(lengths))


def mention_sentiments(tokens: Tokens, polarities: Array, positions: Array, tones: Array) -> Array:
    """Return the sentiment of the mention at each of `positions`, shape (mentions,).

    It is that of the mention's clause. The more neutral the clause, the more is added of its
    review's tone, from `tones`, shape (reviews,). A clause beyond TONE_WEIGHT / (1 + TONE_WEIGHT)
    keeps its sign whatever the rest of the review says.
    """
    clause_offsets = np.append(0, clause_ends(tokens) + 1)
    clauses = rows_at(clause_offsets, positions)
    summed_polarity = row_sums(polarities, clause_offsets)[clauses]
    lengths = np.diff(clause_offsets)[clauses]
    of_clause = np.tanh(CLAUSE_GAIN * summed_polarity / UNIT / np.sqrt(lengths + 2))

    neutrality = 1 - np.abs(of_clause)
    tone = tones[rows_at(tokens.offsets, positions)]
    return of_clause + TONE_WEIGHT * neutrality * tone
