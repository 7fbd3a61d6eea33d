"""Word polarity, learnt from the stars, and the sentiment of reviews and of clauses."""

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.sparse.linalg import lsqr

from raytrain.text.english import CONTRASTS, NEGATORS
from raytrain.text.ragged import Array, row_sums
from raytrain.text.tokens import STOP, Tokens
from raytrain.text.vocabulary import bags, is_content

SCHEMA = pa.schema({"word": pa.large_string(), "plain": pa.int16(), "negated": pa.int16()})
UNIT = 1000  # Polarities are whole thousandths, so that sums of them are exact in any order.
NEGATION_REACH = 3
PENALTY = 5.0
FEWEST_REVIEWS = 3


def learn_polarity(tokens: Tokens, ratings: Array) -> pa.Table:
    """Ridge regression of the rating on a review's words, with a weight of its own for each word when negated."""
    spoken = np.flatnonzero(tokens.lengths())
    if len(spoken) < FEWEST_REVIEWS or np.ptp(ratings[spoken]) == 0:
        return SCHEMA.empty_table()
    tokens, ratings = tokens.take(spoken), ratings[spoken].astype(np.float64)
    width = len(tokens.terms)
    features = tokens.ids.astype(np.int32)
    features[_negated(tokens)] += width
    usable = np.tile(is_content(tokens), 2)
    columns, _, offsets = bags(
        Tokens(tokens.terms, features, tokens.offsets), np.where(usable, np.arange(2 * width), -1), 2 * width
    )
    sizes = np.diff(offsets)
    design = sparse.csr_array((np.repeat((sizes + 5.0) ** -0.5, sizes), columns, offsets), (len(tokens), 2 * width))
    common = np.flatnonzero(np.bincount(design.indices, minlength=2 * width) >= FEWEST_REVIEWS)
    weights = np.zeros(2 * width)
    if len(common):
        standard = (ratings - ratings.mean()) / ratings.std()
        weights[common] = lsqr(design[:, common], standard, damp=PENALTY**0.5, iter_lim=15)[0]
    plain, negated = weights.reshape(2, width)
    plain, negated = (
        np.rint(side * UNIT).clip(-30_000, 30_000).astype(np.int16) for side in (plain, negated - plain / 2)
    )
    return pa.table([tokens.terms, plain, negated], SCHEMA).filter((plain != 0) | (negated != 0))


def token_polarities(tokens: Tokens, polarity: pa.Table) -> Array:
    """The polarity of each token, in its place."""
    rows = tokens.rows_in(polarity["word"])
    plain, negated = (np.append(polarity[side].to_numpy(), np.int16(0))[rows] for side in ("plain", "negated"))
    values = plain.take(tokens.ids)
    flipped = _negated(tokens)
    values[flipped] = negated[tokens.ids[flipped]]
    return values


def review_sentiments(tokens: Tokens, polarities: Array, lengths: Array) -> Array:
    return np.tanh(row_sums(polarities, tokens.offsets) / UNIT / np.sqrt(lengths / 2 + 5))


def clause_sentiments(tokens: Tokens, polarities: Array, places: Array) -> Array:
    """The sentiment of the clause around each of `places`."""
    ends = np.flatnonzero(_breaks(tokens).take(tokens.ids))
    sums = row_sums(polarities, np.append(0, ends + 1))
    return np.tanh(sums[np.searchsorted(ends, places)] / UNIT / 2)


def _breaks(tokens: Tokens) -> Array:
    """For each term, whether it ends a clause."""
    return tokens.among(CONTRASTS) | (np.arange(len(tokens.terms)) <= STOP)


def _negated(tokens: Tokens) -> Array:
    """The places of the tokens that closely follow a negator in its clause."""
    breaks, places, found = _breaks(tokens), np.flatnonzero(tokens.among(NEGATORS).take(tokens.ids)), []
    for _ in range(NEGATION_REACH):
        places = places + 1  # In bounds, as every text ends with a break.
        places = places[~breaks[tokens.ids[places]]]
        found.append(places)
    return np.concatenate(found)
