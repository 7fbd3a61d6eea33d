"""Word polarity, learnt by regressing the ratings on the words.

The model is `standardised rating = sum of the review's polarities / sqrt(its words + 5)`. A word
that closely follows a negator has a polarity of its own, so there are two features for each term:
first all the plain terms, then all the negated ones.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from scipy import sparse

from raytrain.text.clauses import negated_positions
from raytrain.text.english import BLAME, PRAISE
from raytrain.text.ragged import Array
from raytrain.text.tokens import STOP, Tokens
from raytrain.text.vocabulary import bag_of_words

SCHEMA = pa.schema({"word": pa.large_string(), "plain": pa.int16(), "negated": pa.int16()})
UNIT = 1000  # Polarities are stored in whole thousandths, so that their sums are exact.
PRIOR = 0.5  # The polarity of "great" before any review is seen, and minus that of "awful".
NEGATION_FACTOR = -0.5  # "not X" starts from this multiple of X.
PENALTY = 0.2  # Of the ridge regression.
SOLVER_STEPS = 15
FEWEST_REVIEWS = 3  # A feature in fewer reviews learns nothing of its own.

_LARGEST = 30_000  # In thousandths. It fits 16 bits.
_SMOOTHING_REVIEWS = 20  # A feature's mean rating includes this many imagined, average reviews.


def length_normalization(lengths: Array) -> Array:
    """Return the factor by which the summed polarity of a text of each length is multiplied."""
    return (lengths + 5.0) ** -0.5


def learn_polarity(tokens: Tokens, ratings: Array) -> pa.Table:
    """Fit the polarities to `ratings`, shape (reviews,).

    Returns a table of SCHEMA, in thousandths, with a row for each word that has any polarity.
    """
    prior = PRIOR * (1.0 * tokens.term_mask(PRAISE) - tokens.term_mask(BLAME))
    weights = np.concatenate([prior, NEGATION_FACTOR * prior])

    with_words = np.flatnonzero(tokens.lengths())
    if len(with_words) >= FEWEST_REVIEWS and np.ptp(ratings[with_words]) > 0:
        stars = ratings[with_words].astype(np.float64)
        targets = (stars - stars.mean()) / stars.std()
        design = _design_matrix(tokens.take(with_words))
        weights += _fit_corrections(design, targets, weights)

    thousandths = np.rint(weights * UNIT).clip(-_LARGEST, _LARGEST).astype(np.int16)
    plain, negated = np.split(thousandths, 2)
    table = pa.table([tokens.terms, plain, negated], schema=SCHEMA)
    return table.filter((plain != 0) | (negated != 0))


def token_polarities(tokens: Tokens, polarity: pa.Table) -> Array:
    """Return each token's polarity in thousandths, shape (tokens,), by a table of SCHEMA."""
    rows = tokens.term_indices(polarity["word"])
    # A term that is not in the table has the row -1, and so reads the appended zero.
    plain_of_term = np.append(polarity["plain"].to_numpy(), np.int16(0))[rows]
    negated_of_term = np.append(polarity["negated"].to_numpy(), np.int16(0))[rows]
    polarities = plain_of_term.take(tokens.ids)
    negated = negated_positions(tokens)
    polarities[negated] = negated_of_term[tokens.ids[negated]]
    return polarities


def _design_matrix(tokens: Tokens) -> sparse.csr_array:
    """Return which features each review has, normalised for length, shape (reviews, 2 * terms)."""
    n_terms = len(tokens.terms)
    n_features = 2 * n_terms
    feature_ids = tokens.ids.astype(np.int32)
    feature_ids[negated_positions(tokens)] += n_terms
    column_of_feature = np.arange(n_features)
    column_of_feature[: STOP + 1] = -1  # Marks are no features.

    features = Tokens(tokens.terms, feature_ids, tokens.offsets)
    bags = bag_of_words(features, column_of_feature, n_features)
    sizes = np.diff(bags.offsets)
    values = np.repeat(length_normalization(sizes), sizes)
    return sparse.csr_array((values, bags.columns, bags.offsets), shape=(len(tokens), n_features))


def _fit_corrections(design: sparse.csr_array, targets: Array, prior: Array) -> Array:
    """Return what to add to the `prior` weights, shape (features,), by ridge regression.

    Each feature is scaled by how far the mean rating of its reviews is from the overall mean. Plain
    ridge would spread the weight over common words that say nothing in a single clause.
    """
    n_features = design.shape[1]
    reviews = np.bincount(design.indices, minlength=n_features)
    entry_targets = np.repeat(targets, np.diff(design.indptr))
    target_sums = np.bincount(design.indices, weights=entry_targets, minlength=n_features)
    scales = np.abs(target_sums) / (reviews + _SMOOTHING_REVIEWS) * (reviews >= FEWEST_REVIEWS)

    # The corrections are `basis @ coefficients`: a plain term's also moves its negated form.
    plain_to_negated = sparse.eye_array(n_features, k=-n_features // 2)
    coupling = sparse.eye_array(n_features) + NEGATION_FACTOR * plain_to_negated
    basis = coupling @ sparse.diags_array(scales)

    def normal_matrix_times(coefficients: Array) -> Array:
        predictions = design @ (basis @ coefficients)
        return basis.T @ (design.T @ predictions) + PENALTY * coefficients

    residuals = targets - design @ prior
    right_hand_side = basis.T @ (design.T @ residuals)
    return basis @ _conjugate_gradient(normal_matrix_times, right_hand_side)


def _conjugate_gradient(matrix_times: Callable[[Array], Array], right_hand_side: Array) -> Array:
    """Approximately solve a positive definite system.

    SciPy's solver sums with BLAS, whose rounding would make DATA depend on the number of threads.
    """
    solution = np.zeros(len(right_hand_side))
    residual = right_hand_side
    direction = residual
    squared_norm = np.square(residual).sum()
    for _ in range(SOLVER_STEPS):
        if squared_norm < 1e-12:
            break
        product = matrix_times(direction)
        step = squared_norm / (direction * product).sum()
        solution = solution + step * direction
        residual = residual - step * product
        previous_squared_norm = squared_norm
        squared_norm = np.square(residual).sum()
        direction = residual + squared_norm / previous_squared_norm * direction
    return solution
