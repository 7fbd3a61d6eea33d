"""Word polarity, learnt from the stars.

The model is `standardised rating = sum of the review's polarities / sqrt(its words + 5)`. A word that closely follows
a negator has a polarity of its own.
"""

import numpy as np
import pyarrow as pa
from scipy import sparse

from raytrain.text.clauses import negated_places
from raytrain.text.english import BLAME, PRAISE
from raytrain.text.ragged import Array
from raytrain.text.tokens import STOP, Tokens
from raytrain.text.vocabulary import bags

SCHEMA = pa.schema({"word": pa.large_string(), "plain": pa.int16(), "negated": pa.int16()})
UNIT = 1000  # Polarities are whole thousandths, so that sums of them are exact in any order.
PRIOR = 0.5  # The polarity of "great" before any review is seen, and minus that of "awful".
FLIP = -0.5  # "not X" starts from this multiple of X.
PENALTY = 0.2
STEPS = 15
FEWEST_REVIEWS = 3


def damping(lengths: Array) -> Array:
    return (lengths + 5.0) ** -0.5


def learn_polarity(tokens: Tokens, ratings: Array) -> pa.Table:
    width = len(tokens.terms)
    prior = PRIOR * (1.0 * tokens.among(PRAISE) - tokens.among(BLAME))
    weights = np.concatenate([prior, FLIP * prior])
    spoken = np.flatnonzero(tokens.lengths())
    if len(spoken) >= FEWEST_REVIEWS and np.ptp(ratings[spoken]) > 0:
        stars = ratings[spoken].astype(np.float64)
        weights += _corrections(
            _design(tokens.take(spoken)), (stars - stars.mean()) / stars.std(), weights
        )
    plain, negated = (
        np.rint(weights * UNIT).clip(-30_000, 30_000).astype(np.int16).reshape(2, width)
    )
    return pa.table([tokens.terms, plain, negated], schema=SCHEMA).filter(
        (plain != 0) | (negated != 0)
    )


def _design(tokens: Tokens) -> sparse.csr_array:
    """Reviews x (plain terms, then negated terms)."""
    width = len(tokens.terms)
    features = tokens.ids.astype(np.int32)
    features[negated_places(tokens)] += width
    columns = np.where(np.arange(2 * width) > STOP, np.arange(2 * width), -1)
    present, _, offsets = bags(Tokens(tokens.terms, features, tokens.offsets), columns, 2 * width)
    sizes = np.diff(offsets)
    return sparse.csr_array(
        (np.repeat(damping(sizes), sizes), present, offsets), (len(tokens), 2 * width)
    )


def _corrections(design: sparse.csr_array, stars: Array, start: Array) -> Array:
    """Ridge regression in which a word may move as far as the mean rating of its reviews is from the overall mean.

    Plain ridge spreads the weight over common words that say nothing in a single clause.
    """
    size = design.shape[1]
    reviews = np.bincount(design.indices, minlength=size)
    total = np.bincount(design.indices, np.repeat(stars, np.diff(design.indptr)), size)
    freedom = np.abs(total) / (reviews + 20) * (reviews >= FEWEST_REVIEWS)
    tie = (
        sparse.eye_array(size) + FLIP * sparse.eye_array(size, k=-size // 2)
    ) @ sparse.diags_array(freedom)

    # Conjugate gradient. SciPy's sums with BLAS, whose rounding would make DATA depend on the number of threads.
    solution, residual = np.zeros(size), tie.T @ (design.T @ (stars - design @ start))
    direction, norm = residual, np.square(residual).sum()
    for _ in range(STEPS):
        if norm < 1e-12:
            break
        product = tie.T @ (design.T @ (design @ (tie @ direction))) + PENALTY * direction
        step = norm / (direction * product).sum()
        solution, residual = solution + step * direction, residual - step * product
        previous, norm = norm, np.square(residual).sum()
        direction = residual + norm / previous * direction
    return tie @ solution


def token_polarities(tokens: Tokens, polarity: pa.Table) -> Array:
    """The polarity of each token, in its place."""
    rows = tokens.rows_in(polarity["word"])
    plain, negated = (
        np.append(polarity[side].to_numpy(), np.int16(0))[rows] for side in ("plain", "negated")
    )
    values = plain.take(tokens.ids)
    flipped = negated_places(tokens)
    values[flipped] = negated[tokens.ids[flipped]]
    return values
