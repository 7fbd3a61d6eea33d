"""A mean for each domain plus user and item biases, by alternating least squares. Hard to beat.

The penalties are estimated from all the rows that are fitted, not searched for on the validation
rows, which are often too few to tell good penalties from bad. The best penalty is the variance of
the noise over the variance of the biases, and `leaveout` estimates both.
"""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from raytrain.models.base import Footprint, Model, ModelConfig, Setup, Tensors, Weights, moments
from raytrain.distributed.group import ProcessGroup
from raytrain.models.common.leaveout import fit_biases, regress
from raytrain.data.shard import TARGET, Shard

_TRANSFER_PENALTY = 20.0  # Draws the transfer towards carrying a bias over unchanged.


class BiasConfig(ModelConfig):
    epochs: PositiveInt = 10
    # None: estimated from the ratings. With a given `user_penalty` the model is the textbook one:
    # plain means, and a user's bias is the same in both domains.
    user_penalty: PositiveFloat | None = None
    item_penalty: PositiveFloat | None = None
    user_biases: bool = True


class Bias(Model[BiasConfig]):
    """Ridge regression of the ratings on their user and their item."""

    Config = BiasConfig

    def __init__(self, config: BiasConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        shard, group = self.shard, self.group
        self.means, _ = moments(shard, group)
        self.target_mean = self.means[TARGET]
        self.penalties = _penalties(config, shard, group)
        self.transfer: Tensor | None = None
        if config.user_biases and config.user_penalty is None:
            # Unlike the plain means, these aren't tilted by the busiest users and items.
            self.means = fit_biases(shard, group).mean
            if shard.catalogue.n_domains > 1:
                self.transfer = _fit_transfer(shard, self.penalties[0], group)
                self.cold_users = shard.cold_users()

        centred = shard.rating - shard.by_domain(self.means)
        self.user_total = shard.by_user.sum(centred)
        self.item_total = group.sum(shard.by_item.sum(centred))
        self.item_count = group.sum(shard.by_item.counts.clone())
        self.user_bias = torch.zeros_like(self.user_total)
        self.item_bias = torch.zeros_like(self.item_total)

    @classmethod
    def footprint(cls, config: BiasConfig) -> Footprint:
        return Footprint(review=90, user=40, item=40)

    def epoch(self, number: int) -> dict[str, float]:
        shard = self.shard
        user_penalty, item_penalty = self.penalties
        explained = self.group.sum(shard.matrix.T @ self.user_bias[:, None])[:, 0]
        self.item_bias = (self.item_total - explained) / (self.item_count + item_penalty)
        if self.config.user_biases:
            explained = (shard.matrix @ self.item_bias[:, None])[:, 0]
            self.user_bias = (self.user_total - explained) / (shard.by_user.counts + user_penalty)
        return {}

    def state(self) -> Weights:
        return Weights({"user_bias": self.user_bias}, {"item_bias": self.item_bias})

    def restore(self, state: Weights) -> None:
        self.user_bias = state["user_bias"]
        self.item_bias = state["item_bias"]
        if "choice" in state.shared:  # A checkpoint of 0.2.0: weighted columns of biases.
            self.user_bias = self.user_bias @ state["choice"]
            self.item_bias = self.item_bias @ state["choice"]

    def export(self) -> Weights:
        shared = {
            "mean": self.means[self.shard.catalogue.item_domain],
            "domain_mean": self.target_mean,
            "item_bias": self.item_bias,
            "penalties": self.penalties,
        }
        user_bias = self.user_bias
        if self.transfer is not None:
            shared["transfer"] = self.transfer
            user_bias = _in_target(user_bias, self.cold_users, self.transfer)
        return Weights({"user_bias": user_bias}, shared)

    @classmethod
    def score(cls, config: BiasConfig, weights: Weights, users: Tensor, items: Tensor) -> Tensor:
        return weights["mean"][items] + weights["item_bias"][items] + weights["user_bias"][users]

    @classmethod
    def fold_in(cls, config: BiasConfig, weights: Weights, reviews: Shard) -> Tensors:
        errors = (
            reviews.rating
            - reviews.by_item(weights["mean"])
            - reviews.by_item(weights["item_bias"])
        )
        bias = reviews.by_user.sum(errors) / (reviews.by_user.counts + weights["penalties"][0])
        if "transfer" in weights.shared:
            bias = _in_target(bias, reviews.cold_users(), weights["transfer"])
        return {"user_bias": bias * config.user_biases}


def _penalties(config: BiasConfig, shard: Shard, group: ProcessGroup) -> Tensor:
    """The user penalty and the item penalty, shape (2,): as given, or else as estimated."""
    if config.user_penalty is not None and config.item_penalty is not None:
        return shard.rating.new_tensor([config.user_penalty, config.item_penalty])
    estimates = fit_biases(shard, group)
    noise = estimates.noise
    if not config.user_biases:
        noise = noise + estimates.user_prior  # What users differ by is then noise too.
    penalties = noise / torch.stack([estimates.user_prior, estimates.item_prior])
    if config.user_penalty is not None:
        penalties[0] = config.user_penalty
    if config.item_penalty is not None:
        penalties[1] = config.item_penalty
    return penalties


def _fit_transfer(shard: Shard, user_penalty: Tensor, group: ProcessGroup) -> Tensor:
    """The intercept and the slope, shape (2,), that turn an auxiliary bias into a target one.

    Only part of a bias carries over between domains. The users of both show how much: their target
    ratings are regressed on the bias that their auxiliary ratings alone would give them.
    """
    estimates = fit_biases(shard, group)
    residuals = estimates.standardised(shard) - estimates.item_without.mean
    in_auxiliary = (shard.domain != TARGET).float()
    auxiliary_count = shard.by_user.sum(in_auxiliary)
    auxiliary_bias = shard.by_user.sum(residuals * in_auxiliary) / (auxiliary_count + user_penalty)

    of_shared_users = (shard.domain == TARGET) & shard.by_user(auxiliary_count > 0)
    bias = auxiliary_bias[shard.user[of_shared_users]]
    inputs = torch.stack([torch.ones_like(bias), bias], 1)
    outputs = residuals[of_shared_users]
    intercept, slope = regress(inputs, outputs, [0.0, 1.0], _TRANSFER_PENALTY, group)
    return torch.stack([intercept * estimates.spread, slope])


def _in_target(user_bias: Tensor, cold_users: Tensor, transfer: Tensor) -> Tensor:
    """Each user's bias as it applies in the target. Only the cold-start users' changes."""
    intercept, slope = transfer
    return torch.where(cold_users, intercept + slope * user_bias, user_bias)
