"""What a taste seen only in the auxiliary domain means in the target.

Shared factors assume that all of it carries over. The users of both domains show how much really does: their target
ratings are regressed on their auxiliary bias, and what that misses on their own and the item's profiles.
"""

import torch
from torch import Tensor

from raytrain.models.common import profiles
from raytrain.models.base import Tensors, Weights
from raytrain.distributed.group import ProcessGroup
from raytrain.models.common.leaveout import regress
from raytrain.data.shard import TARGET, Shard

USER_BIAS, ITEM_BIAS, ASPECT_BIAS = range(3)  # With `biases`, the first three components.
_BIAS_PENALTY, _PROFILE_PENALTY = 20.0, 1500.0


def fit_calibration(shard: Shard, group: ProcessGroup) -> Weights:
    summary = profiles.Profiles.of(shard, group)
    users, items, fitted = summary.users, summary.items, summary.fitted
    sums = users.auxiliary_sums(shard)
    crossed = (shard.domain == TARGET) & shard.by_user(sums[:, 0] > 0)
    user = users.describe(sums)[shard.user[crossed]]
    item = items.describe(items.sums[shard.item[crossed]] - items.terms[crossed])
    user_bias, item_bias = user[:, profiles.BIAS], item[:, profiles.BIAS]
    wanted = (shard.rating[crossed] - fitted["mean"][TARGET]) / fitted["spread"] - item_bias
    inputs = torch.stack([torch.ones_like(user_bias), user_bias, user_bias * item_bias], 1)
    transfer = regress(inputs, wanted, [0.0, 1.0, 0.0], _BIAS_PENALTY, group)

    standards = [profiles.standardiser(side, group) for side in (user, item)]
    both = torch.cat(
        [profiles.standardise(*pair) for pair in zip((user, item), standards, strict=True)], 1
    )
    for_user, for_item = regress(
        both, wanted - inputs @ transfer, [0.0] * both.shape[1], _PROFILE_PENALTY, group
    ).chunk(2)
    item_shift = profiles.standardise(items.describe(items.sums), standards[1]) @ for_item
    shared = fitted | {
        "transfer": transfer,
        "standard": standards[0],
        "for_user": for_user,
        "item_shift": item_shift,
    }
    return Weights(_user_rows(shard, users, shared), shared)


def of_new_users(reviews: Shard, calibration: Weights) -> Weights:
    return calibration | Weights(
        _user_rows(reviews, profiles.of_new_users(reviews, calibration), calibration.shared)
    )


def _user_rows(reviews: Shard, side: profiles.Side, shared: Tensors) -> Tensors:
    shift = profiles.standardise(side.describe(side.sums), shared["standard"]) @ shared["for_user"]
    return {"cold": reviews.cold_users().float(), "shift": shift + shared["transfer"][0]}


def carry_over(users: Tensor, calibration: Weights) -> Tensor:
    """The users' rating factors as they apply in the target. Only the cold users' change."""
    _, slope, interaction = calibration["transfer"]
    carried = torch.lerp(users[-1], users, slope)
    carried[:, USER_BIAS] += calibration["shift"]
    carried[:, ITEM_BIAS] += interaction * (users[:, USER_BIAS] - users[-1, USER_BIAS])
    return torch.lerp(users, carried, calibration["cold"][:, None])
