"""Where clauses end, and which words are negated."""

import numpy as np

from raytrain.text.english import CONTRASTS, DETERMINERS, NEGATORS
from raytrain.text.ragged import Array
from raytrain.text.tokens import STOP, Tokens

NEGATION_REACH = 3


def clause_ends(tokens: Tokens) -> Array:
    """The places of marks, of contrasts such as "but", and of an "and" that a new subject follows."""
    joiner = tokens.among(["and"])
    places = np.flatnonzero((_breaks(tokens) | joiner).take(tokens.ids))
    keep = ~joiner[tokens.ids[places]]
    keep[~keep] = tokens.among(DETERMINERS)[tokens.ids[places[~keep] + 1]]
    return places[keep]


def negated_places(tokens: Tokens) -> Array:
    """The places of the words that closely follow a negator in its clause. A place may be listed twice."""
    stops = _breaks(tokens) | tokens.among(["and", "only"])  # "not only" denies nothing.
    places, found = np.flatnonzero(tokens.among(NEGATORS).take(tokens.ids)), []
    for _ in range(NEGATION_REACH):
        places = places + 1  # In bounds, as every text ends with STOP.
        places = places[~stops[tokens.ids[places]]]
        found.append(places)
    return np.concatenate(found)


def _breaks(tokens: Tokens) -> Array:
    return tokens.among(CONTRASTS) | (np.arange(len(tokens.terms)) <= STOP)
