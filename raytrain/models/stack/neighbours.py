"""What a user thought of similar items, and what similar users thought of an item.

Similarity is the cosine of short vectors: from who rated what, and from the words of the reviews. A weighted sum
over neighbours is then one dot product with a sum of vectors, so the cost is linear in the reviews.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from raytrain.data.keys import Keys, uniform
from raytrain.models.base import Tensors, Weights, dot
from raytrain.distributed.group import ProcessGroup
from raytrain.models.common.parameters import scatter
from raytrain.data.shard import Shard
from raytrain.ops import Lookup, Sparse

_ROUNDS = 3
_TEXT_SAMPLE = 200_000
_TEXT_BLOCK = 1 << 21


def leading_directions(matrix: Sparse, keys: Keys, size: int, group: ProcessGroup, seed: int) -> Tensor:
    """An orthonormal basis close to the top right singular vectors of all workers' rows, by subspace iteration."""
    basis = scatter(keys, size, 1.0, seed, "directions").to(matrix.pattern.columns.device)
    for _ in range(_ROUNDS):
        basis = group.sum(matrix.T @ (matrix @ basis))
        values, vectors = torch.linalg.eigh(basis.double().T @ basis.double())
        values = values.clamp(min=0)
        basis = (
            basis @ (vectors * values.sqrt() / (values + 1e-8 * values[-1] + 1e-30)).float()
        )  # Drops null space.
    return basis


def fit_text(shard: Shard, size: int, group: ProcessGroup, seed: int) -> Tensors:
    """Latent semantic analysis of a sample of the reviews."""
    share = _TEXT_SAMPLE / group.count(len(shard), shard.device)
    words = shard.select(
        torch.from_numpy(uniform(shard.keys, seed, "text") < share).to(shard.device)
    ).words()
    reviews = group.sum(words.T.pattern.offsets.diff().float())
    rarity = ((group.count(words.pattern.height, shard.device) + 2) / (reviews + 1)).log()[:, None]
    lengths = (
        (words @ rarity.square())
        .sqrt()
        .clamp(min=1)[:, 0]
        .repeat_interleave(words.pattern.offsets.diff())
    )
    weighted = words.holding(rarity[words.pattern.columns, 0] / lengths)
    keys = np.arange(shard.catalogue.n_words, dtype=np.uint64)
    projection = rarity * leading_directions(weighted, keys, size, group, seed)
    fitted = {"rarity": rarity, "projection": projection, "centre": projection.new_zeros(size)}
    worded = group.total(words.pattern.offsets.diff() > 0).clamp(min=1)
    return fitted | {"centre": (group.total(_review_vectors(words, fitted)) / worded).float()}


def _review_vectors(words: Sparse, text: Tensors) -> Tensor:
    length = (words @ text["rarity"].square()).sqrt()
    return (
        (words @ text["projection"])
        .div_(length.clamp(min=1))
        .addcmul_(length.sign(), text["centre"], value=-1)
    )


def text_sums(reviews: Shard, text: Tensors) -> list[Tensor]:
    """The sum of the reviews' vectors for each user, and for each item."""
    sums = [
        text["centre"].new_zeros(rows, len(text["centre"]))
        for rows in (reviews.n_users, reviews.catalogue.n_items)
    ]
    for rows in torch.arange(len(reviews), device=reviews.device).split(_TEXT_BLOCK):
        block = reviews.select(rows)
        vectors = _review_vectors(block.words(), text)
        sums[0] += block.by_user.sum(vectors)
        sums[1] += block.by_item.sum(vectors)
    return sums


def _surprises(errors: Tensor, owner: Lookup, group: ProcessGroup) -> Tensor:
    """How far each rating is from its owner's usual, over a count that shrinks an owner with few reviews."""
    count, total = group.sum(torch.stack([owner.counts, owner.sum(errors)]))
    return (errors - owner(total / (count + 4))) / owner(count + 10)


def user_tables(reviews: Shard, errors: Tensor, text_sum: Tensor | None, items: Tensors) -> Tensors:
    """`errors` are the ratings less the items' biases."""
    vectors = {"rating/vector": normalize(reviews.matrix @ items["rating/vector"])}
    if text_sum is not None:
        vectors["text/vector"] = normalize(text_sum, eps=1e-3)
    surprises = reviews.matrix.holding(_surprises(errors, reviews.by_user, ProcessGroup()))
    return vectors | {
        name.replace("vector", "opinion"): surprises @ items[name] for name in vectors
    }


def fit_neighbours(
    reviews: Shard,
    errors: list[Tensor],
    sums: list[Tensor] | None,
    size: int,
    group: ProcessGroup,
    seed: int,
) -> Weights:
    """`errors` and the text's `sums` are each for the users' side, then for the items'."""
    activity = reviews.by_user(reviews.by_user.counts) * reviews.by_item(
        group.sum(reviews.by_item.counts.clone())
    )
    directions = leading_directions(
        reviews.matrix.holding(activity**-0.35), reviews.catalogue.item_keys, size, group, seed
    )
    items = {"rating/vector": normalize(directions, eps=1e-4)}
    if sums:
        items["text/vector"] = normalize(group.sum(sums[1].clone()), eps=1e-3)
    users = user_tables(reviews, errors[0], sums[0] if sums else None, items)
    surprises = reviews.matrix.holding(_surprises(errors[1], reviews.by_item, group)).T
    items |= {
        name.replace("vector", "opinion"): group.sum(surprises @ users[name]) for name in items
    }
    return Weights(users).under("user") | Weights(shared=items).under("item")


def neighbour_features(weights: Weights, users: Tensor, items: Tensor) -> list[Tensor]:
    features = []
    for kind in ("rating", "text"):
        if f"user/{kind}/vector" in weights.users:
            user, item = (
                weights[f"user/{kind}/vector"][users],
                weights[f"item/{kind}/vector"][items],
            )
            features += [
                dot(weights[f"user/{kind}/opinion"][users], item),
                dot(user, weights[f"item/{kind}/opinion"][items]),
            ]
            features.append(dot(user, item))
    return features
