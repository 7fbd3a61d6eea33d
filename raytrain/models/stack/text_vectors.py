"""Short vectors for reviews' texts, by latent semantic analysis."""

import numpy as np
import torch
from torch import Tensor

from raytrain.data.shard import Shard
from raytrain.distributed.group import ProcessGroup
from raytrain.io.weights import Tensors
from raytrain.models.seeding import keyed_uniform_init
from raytrain.ops.keys import Keys, uniform
from raytrain.ops.sparse import SparseMatrix

_POWER_ITERATIONS = 3
_SAMPLE = 200_000
_BLOCK = 1 << 21


def top_singular_vectors(
    matrix: SparseMatrix, column_keys: Keys, size: int, group: ProcessGroup, seed: int
) -> Tensor:
    """Return (columns, size): an orthonormal basis near the top right singular vectors.

    The matrix is that of all workers' rows, and the method is subspace iteration.
    """
    basis = keyed_uniform_init(column_keys, size, 1.0, seed, "directions")
    basis = basis.to(matrix.pattern.columns.device)
    for _ in range(_POWER_ITERATIONS):
        basis = group.all_reduce(matrix.T @ (matrix @ basis))
        values, vectors = torch.linalg.eigh(basis.double().T @ basis.double())
        values = values.clamp(min=0)
        # About 1 / sqrt(values), but 0 in the null space.
        inverse_root = values.sqrt() / (values + 1e-8 * values[-1] + 1e-30)
        basis = basis @ (vectors * inverse_root).float()
    return basis


def fit_lsa(reviews: Shard, size: int, group: ProcessGroup, seed: int) -> Tensors:
    """Fit TF-IDF and its projection to a sample of the reviews."""
    device = reviews.device
    share = _SAMPLE / group.sum_int(len(reviews), device)
    in_sample = torch.from_numpy(uniform(reviews.keys, seed, "text") < share).to(device)
    words = reviews.select(in_sample).words()
    words_in_review = words.pattern.row_lengths

    n_reviews = group.sum_int(words.pattern.height, device)
    reviews_with_word = group.all_reduce(words.T.pattern.row_lengths.float())
    idf = ((n_reviews + 2) / (reviews_with_word + 1)).log()[:, None]
    norm = (words @ idf.square()).sqrt().clamp(min=1)[:, 0]
    tf_idf = idf[words.pattern.columns, 0] / norm.repeat_interleave(words_in_review)

    word_keys = np.arange(reviews.info.n_words, dtype=np.uint64)
    projection = idf * top_singular_vectors(words.with_values(tf_idf), word_keys, size, group, seed)
    uncentred = {"rarity": idf, "projection": projection, "centre": projection.new_zeros(size)}
    n_with_words = group.sum_rows(words_in_review > 0).clamp(min=1)
    centre = group.sum_rows(_review_vectors(words, uncentred)) / n_with_words
    return uncentred | {"centre": centre.float()}


def _review_vectors(words: SparseMatrix, lsa: Tensors) -> Tensor:
    """Return (reviews, size). A review without words gets zeros."""
    norm = (words @ lsa["rarity"].square()).sqrt()
    vectors = (words @ lsa["projection"]).div_(norm.clamp(min=1))
    return vectors.addcmul_(norm.sign(), lsa["centre"], value=-1)


def text_sums(reviews: Shard, lsa: Tensors) -> tuple[Tensor, Tensor]:
    """Add up this worker's review vectors by user and by item: (users, size), (items, size)."""
    centre = lsa["centre"]
    by_user = centre.new_zeros(reviews.n_users, len(centre))
    by_item = centre.new_zeros(reviews.n_items, len(centre))
    for rows in torch.arange(len(reviews), device=reviews.device).split(_BLOCK):
        block = reviews.select(rows)
        vectors = _review_vectors(block.words(), lsa)
        by_user += block.by_user.sum(vectors)
        by_item += block.by_item.sum(vectors)
    return by_user, by_item
