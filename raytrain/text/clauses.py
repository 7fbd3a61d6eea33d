"""Where clauses end, and which words are negated."""

import numpy as np

from raytrain.text.english import CONTRASTS, DETERMINERS, NEGATORS
from raytrain.text.ragged import Array
from raytrain.text.tokens import STOP, Tokens

NEGATION_REACH = 3  # A negator affects at most this many following words.


def clause_ends(tokens: Tokens) -> Array:
    """Return the ascending positions of the tokens that end a clause.

    These are marks, contrasts such as "but", and an "and" that a determiner follows, as in "and
    the ending".
    """
    is_and = tokens.term_mask(["and"])
    is_determiner = tokens.term_mask(DETERMINERS)
    may_end_clause = _always_ends_clause(tokens) | is_and
    positions = np.flatnonzero(may_end_clause.take(tokens.ids))

    at_and = is_and[tokens.ids[positions]]
    after_and = tokens.ids[positions[at_and] + 1]
    ends_clause = ~at_and
    ends_clause[at_and] = is_determiner[after_and]
    return positions[ends_clause]


def negated_positions(tokens: Tokens) -> Array:
    """Return the positions of the words that closely follow a negator in its clause.

    They are in no order, and a position may be listed more than once.
    """
    # "not only" denies nothing.
    ends_negation = _always_ends_clause(tokens) | tokens.term_mask(["and", "only"])
    positions = np.flatnonzero(tokens.term_mask(NEGATORS).take(tokens.ids))
    negated = []
    for _ in range(NEGATION_REACH):
        positions = positions + 1  # In bounds, as every text ends with STOP.
        positions = positions[~ends_negation[tokens.ids[positions]]]
        negated.append(positions)
    return np.concatenate(negated)


def _always_ends_clause(tokens: Tokens) -> Array:
    """Return whether each term is a mark or a contrast, shape (terms,)."""
    is_mark = np.arange(len(tokens.terms)) <= STOP
    return is_mark | tokens.term_mask(CONTRASTS)
