"""The head's features of a user and of an item."""

import torch
from torch import Tensor

from raytrain.data.shard import Shard
from raytrain.io.weights import Tensors
from raytrain.models.common import profiles
from raytrain.models.common.leaveout import Belief
from raytrain.models.common.profiles import ProfileSums
from raytrain.models.stack.config import StackConfig


def _profile(config: StackConfig, side: ProfileSums, sums: Tensor) -> Tensor:
    features = side.features(sums)
    return features if config.text else profiles.without_text(features)


def user_features(
    config: StackConfig, users: ProfileSums, sums: Tensor, other_domain: Tensor
) -> Tensor:
    """Return the profiles of `sums`, and three features of their part that is `other_domain`.

    Those are what that part adds to the bias, whether there is any, and its share of the evidence.
    """
    variance = Belief.from_messages(sums, users.prior_variance).variance
    across_domains = [
        other_domain[:, profiles.MESSAGE] * variance,
        (other_domain[:, profiles.COUNT] > 0.5).float(),
        other_domain[:, profiles.PRECISION] * variance,
    ]
    return torch.cat([_profile(config, users, sums), torch.stack(across_domains, 1)], 1)


def item_features(config: StackConfig, items: ProfileSums, sums: Tensor, domain: Tensor) -> Tensor:
    """Return the profiles of `sums`, and each one's domain."""
    return torch.cat([_profile(config, items, sums), domain[:, None]], 1)


def user_tables(config: StackConfig, users: ProfileSums, reviews: Shard) -> Tensors:
    """Return what a run stores by user: the features, and whether they have a target review."""
    return {
        "user": user_features(config, users, users.sums, users.auxiliary_sums(reviews)),
        "warm": (reviews.target_counts() > 0).float(),
    }
