"""User and item biases with each review left out of its own.

A bias fitted on a review knows that review's rating, so anything trained on top of it learns a shortcut that no
test row offers. Gaussian belief propagation gives, for every review at once and in linear time, what the biases
would be without it; the same passes estimate the penalties, as variances.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from raytrain.models.base import Tensors, moments
from raytrain.distributed.group import ProcessGroup
from raytrain.data.shard import Shard
from raytrain.ops import Lookup

_ROUNDS = 12
_VARIANCES = 1e-3, 10.0  # In units of the ratings' variance; keeps degenerate data finite.


@dataclass(frozen=True)
class Belief:
    """A normal belief about each of some biases, in standard deviations of the ratings."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, evidence: Tensor, prior: Tensor) -> "Belief":
        """From summed `evidence`, and the variance of biases in general."""
        variance = (evidence[:, 0].clamp(min=0) + 1 / prior).reciprocal()
        return cls(evidence[:, 1] * variance, variance)


def evidence(rating: Tensor, other: Belief, noise: Tensor) -> Tensor:
    """What each review says of one side's bias, given the other's: a precision, and that times an estimate."""
    precision = (other.variance + noise).reciprocal()
    return torch.stack([precision, precision * (rating - other.mean)], 1)


@dataclass(frozen=True)
class Biases:
    mean: Tensor  # Of each domain, on the rating scale.
    spread: Tensor
    noise: Tensor
    user_prior: Tensor
    item_prior: Tensor
    items: Belief  # From all of each item's reviews.
    user_without: Belief  # For each review, from the other reviews.
    item_without: Belief

    def standardised(self, shard: Shard) -> Tensor:
        return (shard.rating - shard.by_domain(self.mean)) / self.spread

    def shared(self) -> Tensors:
        names = ("mean", "spread", "noise", "user_prior", "item_prior")
        return {name: getattr(self, name) for name in names} | {
            "bias": self.items.mean,
            "doubt": self.items.variance,
        }


def fit_biases(shard: Shard, group: ProcessGroup) -> Biases:
    return shard.remember("biases", None, lambda: _propagate(shard, group))


def _propagate(shard: Shard, group: ProcessGroup) -> Biases:
    mean, spread = moments(shard, group)
    noise, user_prior, item_prior = torch.tensor([0.7, 0.15, 0.15], device=shard.device)
    counts = group.sum(shard.by_domain.counts.double())
    user = Belief(torch.zeros_like(shard.rating), user_prior.expand(len(shard)))
    for _ in range(_ROUNDS):
        rating = (shard.rating - shard.by_domain(mean)) / spread
        messages = evidence(rating, user, noise)
        items, item = _beliefs(
            group.sum(shard.by_item.sum(messages)), messages, shard.by_item, item_prior
        )
        messages = evidence(rating, item, noise)
        users, user = _beliefs(shard.sum_by_author(messages), messages, shard.by_user, user_prior)
        item_prior = _prior(items, item_prior, ProcessGroup())
        user_prior = _prior(users, user_prior, group)
        # The part of a leave-out error that is noise is the error of the fit with the review.
        share = noise / (user.variance + item.variance).add_(noise)
        error = rating.sub_(user.mean).sub_(item.mean).mul_(share)
        sums = [_sum_by_domain(shard, terms) for terms in (error, share, error.square())]
        shift, freedom, squares = group.sum(torch.stack(sums))
        noise = (squares.sum() / freedom.sum()).float().clamp(*_VARIANCES)
        mean = mean + spread * torch.where(counts > 0, shift / freedom, 0).float()
    return Biases(mean, spread, noise, user_prior, item_prior, items, user, item)


def _sum_by_domain(shard: Shard, terms: Tensor) -> Tensor:
    if shard.catalogue.n_domains == 1:
        return terms.sum().double()[None]  # Several times quicker than a sparse product.
    return shard.by_domain.sum(terms).double()


def _beliefs(sums: Tensor, messages: Tensor, owner: Lookup, prior: Tensor) -> tuple[Belief, Belief]:
    return Belief.of(sums, prior), Belief.of(owner(sums).sub_(messages), prior)


def _prior(beliefs: Belief, prior: Tensor, group: ProcessGroup) -> Tensor:
    """MacKay's update, which rows without reviews don't affect. One imagined row keeps tiny data sane."""
    squares, freedom = group.total(torch.stack([beliefs.mean**2, 1 - beliefs.variance / prior], 1))
    return ((squares + 0.15) / (freedom + 1)).float().clamp(*_VARIANCES)


def regress(
    inputs: Tensor, outputs: Tensor, expected: list[float], penalty: float, group: ProcessGroup
) -> Tensor:
    """Ridge regression over all workers' rows, drawn towards `expected`."""
    inputs, prior = (
        inputs.double(),
        torch.tensor(expected, dtype=torch.float64, device=inputs.device),
    )
    gram, rhs = group.sum_each([inputs.T @ inputs, inputs.T @ outputs.double()])
    return torch.linalg.solve(
        gram + penalty * torch.ones_like(prior).diag(), rhs + penalty * prior
    ).float()
