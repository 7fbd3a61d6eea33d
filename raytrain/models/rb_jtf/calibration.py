"""What a taste that was seen only in the auxiliary domain means in the target.

Shared factors assume that all of it carries over. The users of both domains show how much really
does: their target ratings are regressed on their auxiliary bias, and what that misses is regressed
on their own and the item's profiles.
"""

import torch
from torch import Tensor

from raytrain.data.shard import TARGET, Shard
from raytrain.distributed.group import ProcessGroup
from raytrain.io.weights import Tensors, Weights
from raytrain.models.common import profiles
from raytrain.models.common.statistics import fit_scaler, ridge, standardise
from raytrain.models.rb_jtf.config import ITEM_BIAS, USER_BIAS

_BIAS_PENALTY = 20.0
_PROFILE_PENALTY = 1500.0


def fit_calibration(reviews: Shard, group: ProcessGroup) -> Weights:
    """Fit both regressions.

    Among the result, "transfer" holds the first one's intercept, its slope on the user's bias, and
    its slope on the product of both biases. "shift" and "item_shift" are the second one's parts.
    """
    both_sides = profiles.fit_profiles(reviews, group)
    users = both_sides.users
    items = both_sides.items
    fitted = both_sides.fitted

    # The target reviews of shared users, each as if its author were known by the auxiliary alone.
    auxiliary_sums = users.auxiliary_sums(reviews)
    is_shared = auxiliary_sums[:, profiles.PRECISION] > 0
    chosen = (reviews.domain == TARGET) & reviews.by_user.gather(is_shared)
    user_features = users.features(auxiliary_sums)[reviews.user[chosen]]
    item_features = items.features(items.sums[reviews.item[chosen]] - items.terms[chosen])

    user_bias = user_features[:, profiles.BIAS]
    item_bias = item_features[:, profiles.BIAS]
    wanted = (reviews.rating[chosen] - fitted["mean"][TARGET]) / fitted["spread"] - item_bias
    inputs = torch.stack([torch.ones_like(user_bias), user_bias, user_bias * item_bias], 1)
    transfer = ridge(inputs, wanted, [0.0, 1.0, 0.0], _BIAS_PENALTY, group)
    missed = wanted - inputs @ transfer

    user_scaler = fit_scaler(user_features, group)
    item_scaler = fit_scaler(item_features, group)
    scaled = [standardise(user_features, user_scaler), standardise(item_features, item_scaler)]
    inputs = torch.cat(scaled, 1)
    slopes = ridge(inputs, missed, [0.0] * inputs.shape[1], _PROFILE_PENALTY, group)
    user_slopes, item_slopes = slopes.chunk(2)

    calibration = fitted | Weights(
        by_item={"item_shift": standardise(items.features(), item_scaler) @ item_slopes},
        shared={"transfer": transfer, "standard": user_scaler, "for_user": user_slopes},
    )
    return calibration | Weights(_user_rows(reviews, users, calibration))


def for_new_users(reviews: Shard, calibration: Weights) -> Weights:
    """Return the calibration with the authors of `reviews` as its users."""
    sums = profiles.new_user_sums(reviews, calibration)
    return calibration | Weights(_user_rows(reviews, sums, calibration))


def _user_rows(reviews: Shard, sums: profiles.ProfileSums, calibration: Weights) -> Tensors:
    intercept, _, _ = calibration["transfer"]
    shift = standardise(sums.features(), calibration["standard"]) @ calibration["for_user"]
    return {"cold": reviews.cold_users().float(), "shift": shift + intercept}


def calibrated(user_factors: Tensor, calibration: Weights) -> Weights:
    """Return what a run stores: the calibration, and X's user factors as they apply in the target.

    Only the cold-start users' factors change.
    """
    _, slope, interaction = calibration["transfer"]
    nobody = user_factors[-1]
    carried = torch.lerp(nobody, user_factors, slope)
    carried[:, USER_BIAS] += calibration["shift"]
    carried[:, ITEM_BIAS] += interaction * (user_factors[:, USER_BIAS] - nobody[USER_BIAS])
    in_target = torch.lerp(user_factors, carried, calibration["cold"][:, None])
    return calibration.with_prefix("calibration") | Weights({"rating/user/mean": in_target})
