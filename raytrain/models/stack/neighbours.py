"""What a user thought of similar items, and what similar users thought of an item.

Similarity is the cosine of short *vectors*, of two kinds: from who rated what, and from the words
of the reviews. An *opinion* is a sum of the other side's vectors, weighted by residuals. A weighted
sum over neighbours is then one dot product, so the cost is linear in the reviews.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import normalize

from raytrain.data.shard import Shard
from raytrain.distributed.group import ProcessGroup
from raytrain.io.weights import Tensors, Weights
from raytrain.models.common.statistics import item_counts
from raytrain.models.stack.text_vectors import top_singular_vectors
from raytrain.ops.linalg import dot
from raytrain.ops.sparse import Lookup

_KINDS = ("rating", "text")
_DEGREE_POWER = -0.35  # Damps busy users and popular items in the matrix of who rated what.


def _residual_weights(errors: Tensor, owner: Lookup, group: ProcessGroup) -> Tensor:
    """Return each error less its owner's mean, shrunk for owners with few reviews."""
    count, total = group.all_reduce(torch.stack([owner.counts, owner.sum(errors)]))
    return (errors - owner.gather(total / (count + 4))) / owner.gather(count + 10)


def user_tables(
    reviews: Shard, errors: Tensor, text_sum: Tensor | None, items: Mapping[str, Tensor]
) -> Tensors:
    """Return the users' vectors and opinions, given the items' vectors.

    `errors` are the ratings less the items' biases, and `text_sum` is `text_sums` by user.
    """
    tables = {"rating/vector": normalize(reviews.matrix @ items["rating/vector"])}
    if text_sum is not None:
        tables["text/vector"] = normalize(text_sum, eps=1e-3)
    weights = _residual_weights(errors, reviews.by_user, ProcessGroup())
    residuals = reviews.matrix.with_values(weights)
    for kind in _KINDS:
        if f"{kind}/vector" in tables:
            tables[f"{kind}/opinion"] = residuals @ items[f"{kind}/vector"]
    return tables


def fit_neighbours(
    reviews: Shard,
    errors: tuple[Tensor, Tensor],
    text: tuple[Tensor, Tensor] | None,
    size: int,
    group: ProcessGroup,
    seed: int,
) -> Weights:
    """Return both sides' vectors and opinions.

    `errors` are the ratings less the items' biases, and less the users'. `text` is `text_sums`.
    """
    user_errors, item_errors = errors
    user_text, item_text = text or (None, None)
    user_degree = reviews.by_user.gather(reviews.by_user.counts)
    item_degree = reviews.by_item.gather(item_counts(reviews, group))
    rated = reviews.matrix.with_values((user_degree * item_degree) ** _DEGREE_POWER)
    directions = top_singular_vectors(rated, reviews.catalogue.item_keys, size, group, seed)

    items = {"rating/vector": normalize(directions, eps=1e-4)}
    if item_text is not None:
        items["text/vector"] = normalize(group.all_reduce(item_text.clone()), eps=1e-3)
    users = user_tables(reviews, user_errors, user_text, items)
    weights = _residual_weights(item_errors, reviews.by_item, group)
    residuals = reviews.matrix.with_values(weights).T
    for kind in _KINDS:
        if f"{kind}/vector" in users:
            items[f"{kind}/opinion"] = group.all_reduce(residuals @ users[f"{kind}/vector"])
    return Weights(by_user=users).with_prefix("user") | Weights(by_item=items).with_prefix("item")


def neighbour_features(weights: Weights, users: Tensor, items: Tensor) -> list[Tensor]:
    """For each kind of vector, return both sides' opinions of the pairs, and their similarity."""
    features = []
    for kind in _KINDS:
        if f"user/{kind}/vector" not in weights:
            continue
        user = weights[f"user/{kind}/vector"][users]
        item = weights[f"item/{kind}/vector"][items]
        features.append(dot(weights[f"user/{kind}/opinion"][users], item))
        features.append(dot(user, weights[f"item/{kind}/opinion"][items]))
        features.append(dot(user, item))
    return features
