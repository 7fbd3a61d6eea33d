"""A mean for each domain plus user and item biases, by alternating least squares. Hard to beat.

The penalties are estimated from all the rows that are fitted, not searched for on the validation
rows, which are often too few to tell good penalties from bad. The best penalty is the variance of
the noise over the variance of the biases, and `leaveout` estimates both.
"""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from raytrain.data.shard import TARGET, DataInfo, Shard
from raytrain.io.weights import Tensors, Weights
from raytrain.models.base import Footprint, Model, ModelConfig
from raytrain.models.common.leaveout import fit_biases
from raytrain.models.common.statistics import item_counts, rating_moments, ridge
from raytrain.models.scorer import Scorer
from raytrain.models.tables import ItemEmbedding, UserEmbedding
from raytrain.models.training_data import TrainingData

_TRANSFER_PENALTY = 20.0  # Draws the transfer towards carrying a bias over unchanged.


class BiasConfig(ModelConfig):
    """The settings of `bias`."""

    epochs: PositiveInt = 10
    # None: estimated from the ratings. With a given `user_penalty` the model is the textbook one:
    # plain means, and a user's bias is the same in both domains.
    user_penalty: PositiveFloat | None = None
    item_penalty: PositiveFloat | None = None
    user_biases: bool = True


class BiasScorer(Scorer[BiasConfig]):
    """Adds up the mean of the item's domain and the two biases."""

    def score(self, users: Tensor, items: Tensor) -> Tensor:
        """Return ratings."""
        weights = self.weights
        return weights["mean"][items] + weights["item_bias"][items] + weights["user_bias"][users]

    def fold_in(self, reviews: Shard) -> Tensors:
        """Solve the new users' biases."""
        weights = self.weights
        expected = reviews.by_item.gather(weights["mean"] + weights["item_bias"])
        user_penalty, _ = weights["penalties"]
        total = reviews.by_user.sum(reviews.rating - expected)
        bias = total / (reviews.by_user.counts + user_penalty)
        if "transfer" in weights:
            bias = _in_target(bias, reviews.cold_users(), weights["transfer"])
        return {"user_bias": bias * self.config.user_biases}


class Bias(Model[BiasConfig]):
    """Ridge regression of the ratings on their user and their item."""

    Config = BiasConfig
    scorer_class = BiasScorer

    def __init__(self, config: BiasConfig, info: DataInfo) -> None:
        super().__init__(config, info)
        self.user_bias = UserEmbedding(1, std=0, trainable=False)
        self.item_bias = ItemEmbedding(1, std=0, trainable=False)

    def setup(self, data: TrainingData) -> None:
        """Estimate the means and the penalties, and add up the centred ratings."""
        train = data.train
        self.means, _ = rating_moments(train, data.group)
        self.target_mean = self.means[TARGET]
        self.penalties = _penalties(self.config, data)
        self.transfer: Tensor | None = None
        if self.config.user_biases and self.config.user_penalty is None:
            # Unlike the plain means, these aren't tilted by the busiest users and items.
            self.means = fit_biases(train, data.group).mean
            if self.info.n_domains > 1:
                self.transfer = _fit_transfer(data, user_penalty=self.penalties[0])
                self.cold_users = train.cold_users()

        centred = (train.rating - train.by_domain.gather(self.means))[:, None]
        self.user_total = data.sum_by_user(centred)
        self.item_total = data.sum_by_item(centred)
        self.user_count = train.by_user.counts[:, None]
        self.item_count = item_counts(train, data.group)[:, None]

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Solve the items' biases, and then the users'."""
        reviewed = self.data.train.matrix
        user_penalty, item_penalty = self.penalties
        explained = self.data.group.all_reduce(reviewed.T @ self.user_bias.weight)
        self.item_bias.weight = (self.item_total - explained) / (self.item_count + item_penalty)
        if self.config.user_biases:
            explained = reviewed @ self.item_bias.weight
            self.user_bias.weight = (self.user_total - explained) / (self.user_count + user_penalty)
        return {}

    def export(self) -> Weights:
        """Return the biases as they apply in the target domain."""
        user_bias = self.user_bias.weight[:, 0]
        shared = {"domain_mean": self.target_mean, "penalties": self.penalties}
        if self.transfer is not None:
            shared["transfer"] = self.transfer
            user_bias = _in_target(user_bias, self.cold_users, self.transfer)
        by_item = {
            "mean": self.means[self.data.train.catalogue.item_domain],
            "item_bias": self.item_bias.weight[:, 0],
        }
        return Weights({"user_bias": user_bias}, by_item, shared)

    @classmethod
    def footprint(cls, config: BiasConfig) -> Footprint:
        """Belief propagation sets the peak."""
        return Footprint(review=70, user=40, item=40)


def _penalties(config: BiasConfig, data: TrainingData) -> Tensor:
    """Return the user penalty and the item penalty, (2,): as given, or else as estimated."""
    if config.user_penalty is not None and config.item_penalty is not None:
        return data.train.rating.new_tensor([config.user_penalty, config.item_penalty])
    estimates = fit_biases(data.train, data.group)
    noise = estimates.noise
    if not config.user_biases:
        noise = noise + estimates.user_prior  # What users differ by is then noise too.
    penalties = noise / torch.stack([estimates.user_prior, estimates.item_prior])
    if config.user_penalty is not None:
        penalties[0] = config.user_penalty
    if config.item_penalty is not None:
        penalties[1] = config.item_penalty
    return penalties


def _fit_transfer(data: TrainingData, user_penalty: Tensor) -> Tensor:
    """Return the intercept and the slope, (2,), that turn an auxiliary bias into a target one.

    Only part of a bias carries over between domains. The users of both show how much: their target
    ratings are regressed on the bias that their auxiliary ratings alone would give them.
    """
    train = data.train
    estimates = fit_biases(train, data.group)
    residuals = estimates.standardised(train) - estimates.item_without.mean
    in_auxiliary = (train.domain != TARGET).float()
    auxiliary_count = data.sum_by_user(in_auxiliary)
    auxiliary_bias = data.sum_by_user(residuals * in_auxiliary) / (auxiliary_count + user_penalty)

    of_shared_users = (train.domain == TARGET) & train.by_user.gather(auxiliary_count > 0)
    bias = auxiliary_bias[train.user[of_shared_users]]
    inputs = torch.stack([torch.ones_like(bias), bias], 1)
    outputs = residuals[of_shared_users]
    intercept, slope = ridge(inputs, outputs, [0.0, 1.0], _TRANSFER_PENALTY, data.group)
    return torch.stack([intercept * estimates.std, slope])


def _in_target(user_bias: Tensor, cold_users: Tensor, transfer: Tensor) -> Tensor:
    """Return each user's bias as it applies in the target. Only the cold-start users' changes."""
    intercept, slope = transfer
    return torch.where(cold_users, intercept + slope * user_bias, user_bias)
