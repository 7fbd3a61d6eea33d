"""A few numbers that describe a user or an item, from sums over their reviews.

Because a profile is a function of sums, subtracting one review's terms leaves that review out exactly.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from raytrain.models.base import Tensors, Weights
from raytrain.distributed.group import ProcessGroup
from raytrain.models.common.leaveout import Belief, evidence, fit_biases
from raytrain.data.shard import TARGET, Shard

FEATURES = (
    *("bias", "doubt", "log_count", "spread", "slope"),
    *("top", "bottom", "high", "low", "extremity", "partner_bias", "partner_log_count"),
    *("sentiment", "log_length"),
)
BIAS = FEATURES.index("bias")
TEXT = slice(FEATURES.index("sentiment"), None)
_COUNT = 2
_PLAIN = 7  # Terms from here on are simply averaged.
_SHRINK = 3.0  # Each average includes this many imagined, ordinary reviews.
_SLOPE_PENALTY = 2.0


def terms(reviews: Shard, fitted: Tensors, partner: Belief, partner_count: Tensor) -> Tensor:
    """What each review adds to the sums of one side. The partner is the other side, without this review."""
    rating = (reviews.rating - reviews.by_domain(fitted["mean"])) / fitted["spread"]
    error = rating - partner.mean
    level = (reviews.rating - reviews.catalogue.scale[0]) / reviews.catalogue.span
    columns = [
        *evidence(rating, partner, fitted["noise"]).T,
        *(torch.ones_like(error), error, error**2, error * partner.mean, partner.mean**2),
        *(level > 0.99, level < 0.01, level > 0.72, level < 0.35, (2 * level - 1).abs()),
        *(partner.mean, partner_count.log1p(), reviews.sentiment, reviews.length.log1p()),
    ]
    return torch.stack([column.float() for column in columns], 1)


def describe(sums: Tensor, prior: Tensor, noise: Tensor, usual: Tensor) -> Tensor:
    """FEATURES, from summed `terms`. `usual` is the mean of the terms over all reviews."""
    belief = Belief.of(sums, prior)
    count, error, squares, cross, partner_squares = sums[:, _COUNT:_PLAIN].T
    partner = sums[:, _PLAIN + 5]
    scatter = (squares - error * belief.mean).clamp(min=0)
    spread = ((scatter + _SHRINK * noise) / (count + _SHRINK)).sqrt()
    slope = (cross - partner * belief.mean) / (
        (partner_squares - partner**2 / (count + _SHRINK)).clamp(min=0) + _SLOPE_PENALTY
    )
    averages = (sums[:, _PLAIN:] - count[:, None] * usual[_PLAIN:]) / (count[:, None] + _SHRINK)
    return torch.cat(
        [
            torch.stack([belief.mean, belief.variance.sqrt(), count.log1p(), spread, slope], 1),
            averages,
        ],
        1,
    )


@dataclass(frozen=True)
class Side:
    """The users' or the items' sums, and the constants that make profiles of them."""

    terms: Tensor  # reviews x terms
    sums: Tensor
    prior: Tensor
    noise: Tensor
    usual: Tensor

    def auxiliary_sums(self, reviews: Shard) -> Tensor:
        """For the users' side: their sums over the auxiliary domain alone."""
        auxiliary = reviews.domain != TARGET
        return reviews.select(auxiliary).sum_by_author(self.terms[auxiliary])

    def describe(self, sums: Tensor) -> Tensor:
        return torch.cat(
            [describe(block, self.prior, self.noise, self.usual) for block in sums.split(1 << 14)]
        )


@dataclass(frozen=True)
class Profiles:
    users: Side
    items: Side
    fitted: Tensors  # What `of_new_users` needs.

    @classmethod
    def of(cls, shard: Shard, group: ProcessGroup) -> "Profiles":
        biases = fit_biases(shard, group)
        fitted = biases.shared() | {"count": group.sum(shard.by_item.counts.clone())}
        user_terms = terms(shard, fitted, biases.item_without, shard.by_item(fitted["count"]) - 1)
        item_terms = terms(
            shard, fitted, biases.user_without, shard.by_user(shard.by_user.counts) - 1
        )
        user_sums, item_sums = (
            shard.sum_by_author(user_terms),
            group.sum(shard.by_item.sum(item_terms)),
        )
        user_usual, item_usual = group.total(user_sums).float(), item_sums.sum(0)
        user_usual, item_usual = user_usual / user_usual[_COUNT], item_usual / item_usual[_COUNT]
        return cls(
            Side(user_terms, user_sums, biases.user_prior, biases.noise, user_usual),
            Side(item_terms, item_sums, biases.item_prior, biases.noise, item_usual),
            fitted | {"usual": user_usual},
        )


def of_new_users(reviews: Shard, weights: Weights) -> Side:
    """The same sums for users whom the items' side has not seen."""
    fitted = weights.shared
    items = Belief(reviews.by_item(fitted["bias"]), reviews.by_item(fitted["doubt"]))
    user_terms = terms(reviews, fitted, items, reviews.by_item(fitted["count"]))
    return Side(
        user_terms,
        reviews.by_user.sum(user_terms),
        fitted["user_prior"],
        fitted["noise"],
        fitted["usual"],
    )


def standardiser(rows: Tensor, group: ProcessGroup) -> Tensor:
    """The mean and the reciprocal deviation of each column over all workers, as two rows. Constants get 0."""
    count = max(group.count(len(rows), rows.device), 1)
    mean = (group.total(rows) / count).float()
    deviation = (group.total((rows - mean).square_()) / count).sqrt().float()
    return torch.stack([mean, torch.where(deviation > 1e-4, 1 / deviation, 0)])


def standardise(rows: Tensor, by: Tensor) -> Tensor:
    return (rows - by[0]).mul_(by[1]).clamp_(-5, 5)
