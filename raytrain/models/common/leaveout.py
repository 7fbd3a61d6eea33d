"""User and item biases, with each review left out of its own.

A bias fitted on a review knows that review's rating, so anything trained on top of it learns a
shortcut that no test row offers. Gaussian belief propagation gives, for every review at once and
in linear time, what the biases would be without it. The same passes estimate the variances of the
noise and of the biases, whose ratios are the best penalties.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from raytrain.data.shard import Shard
from raytrain.distributed.group import ProcessGroup
from raytrain.io.weights import Weights
from raytrain.models.common.statistics import rating_moments
from raytrain.ops.sparse import Lookup

_ROUNDS = 12
# All in units of the ratings' variance.
_FIRST_NOISE = 0.7
_FIRST_PRIOR = 0.15
_VARIANCE_LIMITS = (1e-3, 10.0)  # They keep degenerate data finite.


@dataclass(frozen=True)
class Belief:
    """A normal belief about each of n biases, in standard deviations of the ratings."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def from_messages(cls, summed: Tensor, prior_variance: Tensor) -> "Belief":
        """Combine the prior with sums of `messages`, which are the first two columns of (n, k)."""
        variance = (summed[:, 0].clamp(min=0) + 1 / prior_variance).reciprocal()
        return cls(summed[:, 1] * variance, variance)


def messages(rating: Tensor, other_side: Belief, noise: Tensor) -> Tensor:
    """Return what each review says of one side's bias, given the other side's: (n, 2).

    The columns are a precision, and that precision times an estimate.
    """
    precision = (other_side.variance + noise).reciprocal()
    return torch.stack([precision, precision * (rating - other_side.mean)], 1)


@dataclass(frozen=True)
class LeaveOutBiases:
    """The result of belief propagation over one worker's n reviews.

    Attributes:
        mean: Each domain's mean, on the rating scale: (domains,).
        std: The deviation of the ratings, which is the unit of everything below.
        noise: The variance that the biases leave.
        user_prior: The variance of the users' biases.
        item_prior: The variance of the items' biases.
        items: Each item's bias, from all its reviews: (items,).
        user_without: For each review, its user's bias from the other reviews: (n,).
        item_without: For each review, its item's bias from the other reviews: (n,).
    """

    mean: Tensor
    std: Tensor
    noise: Tensor
    user_prior: Tensor
    item_prior: Tensor
    items: Belief
    user_without: Belief
    item_without: Belief

    def standardised(self, reviews: Shard) -> Tensor:
        """Return the ratings in standard deviations from their domain's mean: (n,)."""
        return (reviews.rating - reviews.by_domain.gather(self.mean)) / self.std

    def export(self) -> Weights:
        """Return what it takes to describe a new user, under the names that runs store."""
        return Weights(
            by_item={"bias": self.items.mean, "doubt": self.items.variance},
            shared={
                "mean": self.mean,
                "spread": self.std,
                "noise": self.noise,
                "user_prior": self.user_prior,
                "item_prior": self.item_prior,
            },
        )


def fit_biases(reviews: Shard, group: ProcessGroup) -> LeaveOutBiases:
    """Run belief propagation, once for each shard."""
    return reviews.cached("biases", None, lambda: _propagate(reviews, group))


def _propagate(reviews: Shard, group: ProcessGroup) -> LeaveOutBiases:
    mean, std = rating_moments(reviews, group)
    variances = torch.tensor([_FIRST_NOISE, _FIRST_PRIOR, _FIRST_PRIOR], device=reviews.device)
    noise, user_prior, item_prior = variances
    has_reviews = group.all_reduce(reviews.by_domain.counts.double()) > 0
    user_without = Belief(torch.zeros_like(reviews.rating), user_prior.expand(len(reviews)))
    for _ in range(_ROUNDS):
        rating = (reviews.rating - reviews.by_domain.gather(mean)) / std

        sent = messages(rating, user_without, noise)
        sums = group.all_reduce(reviews.by_item.sum(sent))
        items, item_without = _beliefs(sums, sent, reviews.by_item, item_prior)

        sent = messages(rating, item_without, noise)
        sums = reviews.sum_by_user_once_(sent)
        users, user_without = _beliefs(sums, sent, reviews.by_user, user_prior)

        item_prior = _prior_variance(items, item_prior, ProcessGroup())
        user_prior = _prior_variance(users, user_prior, group)

        # The share of a leave-out error that is noise is the error of a fit with the review in it.
        share = noise / (user_without.variance + item_without.variance).add_(noise)
        error = rating.sub_(user_without.mean).sub_(item_without.mean).mul_(share)
        totals = [_sum_by_domain(reviews, terms) for terms in (error, share, error.square())]
        shift, freedom, squares = group.all_reduce(torch.stack(totals))
        noise = (squares.sum() / freedom.sum()).float().clamp(*_VARIANCE_LIMITS)
        mean = mean + std * torch.where(has_reviews, shift / freedom, 0).float()
    return LeaveOutBiases(
        mean, std, noise, user_prior, item_prior, items, user_without, item_without
    )


def _sum_by_domain(reviews: Shard, terms: Tensor) -> Tensor:
    if reviews.info.n_domains == 1:
        return terms.sum().double()[None]  # Several times quicker than a sparse product.
    return reviews.by_domain.sum(terms).double()


def _beliefs(sums: Tensor, sent: Tensor, owner: Lookup, prior: Tensor) -> tuple[Belief, Belief]:
    """Return the belief about each owner, and about each review's owner without that review."""
    others = owner.gather(sums).sub_(sent)
    return Belief.from_messages(sums, prior), Belief.from_messages(others, prior)


def _prior_variance(beliefs: Belief, prior: Tensor, group: ProcessGroup) -> Tensor:
    """MacKay's update. Rows without reviews don't affect it, and one imagined row steadies it."""
    terms = torch.stack([beliefs.mean**2, 1 - beliefs.variance / prior], 1)
    squares, freedom = group.sum_rows(terms)
    return ((squares + _FIRST_PRIOR) / (freedom + 1)).float().clamp(*_VARIANCE_LIMITS)
