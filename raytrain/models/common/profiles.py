"""Profiles: a few features of a user or an item, from sums over their reviews.

Because a profile is a function of sums, subtracting one review's terms leaves that review out
exactly. A review's *partner* is its other side: the item for a user, and the user for an item.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from raytrain.data.shard import TARGET, Shard
from raytrain.distributed.group import ProcessGroup
from raytrain.io.weights import Weights
from raytrain.models.common.leaveout import Belief, fit_biases, messages
from raytrain.models.common.statistics import item_counts

# The terms that a review adds to the sums. The features that are plain means come last in both.
_AVERAGED = (
    "top",
    "bottom",
    "high",
    "low",
    "extremity",
    "partner_bias",
    "partner_log_count",
    "sentiment",
    "log_length",
)
TERMS = (
    "precision",
    "message",
    "count",
    "error",
    "squares",
    "cross",
    "partner_squares",
    *_AVERAGED,
)
FEATURES = ("bias", "bias_std", "log_count", "error_std", "slope", *_AVERAGED)

PRECISION = TERMS.index("precision")
MESSAGE = TERMS.index("message")
COUNT = TERMS.index("count")
BIAS = FEATURES.index("bias")
_FIRST_AVERAGED = TERMS.index(_AVERAGED[0])
_FIRST_OF_TEXT = FEATURES.index("sentiment")

_PSEUDO_COUNT = 3.0  # Each mean includes this many imagined, ordinary reviews.
_SLOPE_PENALTY = 2.0
_BLOCK = 1 << 14


def without_text(features: Tensor) -> Tensor:
    """Drop the columns of (n, FEATURES) that come from the reviews' text."""
    return features[:, :_FIRST_OF_TEXT]


def _review_terms(
    reviews: Shard, fitted: Weights, partner: Belief, partner_count: Tensor
) -> Tensor:
    """Return (n, TERMS). The partner's bias and count are those without the review."""
    rating = (reviews.rating - reviews.by_domain.gather(fitted["mean"])) / fitted["spread"]
    error = rating - partner.mean
    level = (reviews.rating - reviews.info.scale[0]) / reviews.info.span
    precision, message = messages(rating, partner, fitted["noise"]).T
    terms = {
        "precision": precision,
        "message": message,
        "count": torch.ones_like(error),
        "error": error,
        "squares": error**2,
        "cross": error * partner.mean,
        "partner_squares": partner.mean**2,
        "top": level > 0.99,
        "bottom": level < 0.01,
        "high": level > 0.72,
        "low": level < 0.35,
        "extremity": (2 * level - 1).abs(),
        "partner_bias": partner.mean,
        "partner_log_count": partner_count.log1p(),
        "sentiment": reviews.sentiment,
        "log_length": reviews.length.log1p(),
    }
    return torch.stack([terms[name].float() for name in TERMS], 1)


@dataclass(frozen=True)
class ProfileSums:
    """The users' or the items' sums, and the constants that make profiles of them."""

    terms: Tensor  # (reviews, TERMS)
    sums: Tensor  # (users or items, TERMS)
    prior_variance: Tensor
    noise: Tensor
    mean_terms: Tensor  # (TERMS,), over all reviews.

    def features(self, sums: Tensor | None = None) -> Tensor:
        """Turn (n, TERMS) sums into (n, FEATURES) profiles. By default, `self.sums`."""
        sums = self.sums if sums is None else sums
        return torch.cat([self._features(block) for block in sums.split(_BLOCK)])

    def _features(self, sums: Tensor) -> Tensor:
        belief = Belief.from_messages(sums, self.prior_variance)
        count, error, squares, cross, partner_squares = sums[:, COUNT:_FIRST_AVERAGED].T
        partner = sums[:, TERMS.index("partner_bias")]
        padded_count = count + _PSEUDO_COUNT

        residual_squares = (squares - error * belief.mean).clamp(min=0)
        error_std = ((residual_squares + _PSEUDO_COUNT * self.noise) / padded_count).sqrt()
        partner_scatter = (partner_squares - partner**2 / padded_count).clamp(min=0)
        slope = (cross - partner * belief.mean) / (partner_scatter + _SLOPE_PENALTY)
        fitted = [belief.mean, belief.variance.sqrt(), count.log1p(), error_std, slope]

        expected = count[:, None] * self.mean_terms[_FIRST_AVERAGED:]
        centred_means = (sums[:, _FIRST_AVERAGED:] - expected) / padded_count[:, None]
        return torch.cat([torch.stack(fitted, 1), centred_means], 1)

    def auxiliary_sums(self, reviews: Shard) -> Tensor:
        """For the users' side: return their sums over the auxiliary domain, (users, TERMS)."""
        is_auxiliary = reviews.domain != TARGET
        return reviews.select(is_auxiliary).sum_by_user_once_(self.terms[is_auxiliary])


@dataclass(frozen=True)
class Profiles:
    """The sums of both sides, and the weights that `new_user_sums` needs."""

    users: ProfileSums
    items: ProfileSums
    fitted: Weights


def fit_profiles(reviews: Shard, group: ProcessGroup) -> Profiles:
    """Add up the reviews' terms by user and by item."""
    biases = fit_biases(reviews, group)
    fitted = biases.export() | Weights(by_item={"count": item_counts(reviews, group)})

    others_of_item = reviews.by_item.gather(fitted["count"]) - 1
    user_terms = _review_terms(reviews, fitted, biases.item_without, others_of_item)
    user_sums = reviews.sum_by_user_once_(user_terms)
    user_totals = group.sum_rows(user_sums).float()
    user_means = user_totals / user_totals[COUNT]

    others_of_user = reviews.by_user.gather(reviews.by_user.counts) - 1
    item_terms = _review_terms(reviews, fitted, biases.user_without, others_of_user)
    item_sums = group.all_reduce(reviews.by_item.sum(item_terms))
    item_totals = item_sums.sum(0)
    item_means = item_totals / item_totals[COUNT]

    return Profiles(
        ProfileSums(user_terms, user_sums, biases.user_prior, biases.noise, user_means),
        ProfileSums(item_terms, item_sums, biases.item_prior, biases.noise, item_means),
        fitted | Weights(shared={"usual": user_means}),
    )


def new_user_sums(reviews: Shard, fitted: Weights) -> ProfileSums:
    """Return the sums of users whose reviews the items' side has not seen."""
    by_item = reviews.by_item
    items = Belief(by_item.gather(fitted["bias"]), by_item.gather(fitted["doubt"]))
    terms = _review_terms(reviews, fitted, items, by_item.gather(fitted["count"]))
    sums = reviews.by_user.sum(terms)
    return ProfileSums(terms, sums, fitted["user_prior"], fitted["noise"], fitted["usual"])
