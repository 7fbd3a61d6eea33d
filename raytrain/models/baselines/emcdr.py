"""EMCDR (Man et al., 2017): each domain is factorised, and a network maps users across."""

from dataclasses import replace

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.optim import Optimizer

from raytrain.data.shard import AUXILIARY, TARGET, DataInfo, Shard
from raytrain.errors import argument
from raytrain.io.weights import Tensors, Weights
from raytrain.models.base import Footprint, Model, Units
from raytrain.models.baselines.mf import FACTORS, ITEM_BIAS, Mf, MfConfig, MfScorer
from raytrain.models.baselines.mlp import Mlp
from raytrain.models.building import build_model
from raytrain.models.scorer import Scorer
from raytrain.models.training_data import TrainingData

_STEPS_AN_EPOCH = 20
_HALF_TRUSTED = 5  # Target ratings behind factors that count half. With few, they are the prior's.


class EmcdrConfig(MfConfig):
    """The settings of `emcdr`."""

    hidden: Units = 16
    network_penalty: NonNegativeFloat = 0.3
    learning_rate: PositiveFloat = 0.02


def _mapping(config: EmcdrConfig) -> Mlp:
    width = FACTORS.start + config.rank
    return Mlp(width, config.hidden, width)


@torch.no_grad()
def _target_users(mapping: Mlp, target: Tensor, auxiliary: Tensor, reviews: Shard) -> Tensors:
    """Return the users' own rows where they have target ratings, and otherwise mapped ones."""
    mapped = mapping(auxiliary)
    mapped[:, ITEM_BIAS] = 1
    return {"target/user/mean": torch.where(reviews.cold_users()[:, None], mapped, target)}


class EmcdrScorer(Scorer[EmcdrConfig]):
    """Scores with the target's factorisation."""

    def __init__(self, config: EmcdrConfig, weights: Weights) -> None:
        super().__init__(config, weights)
        self.target = MfScorer(config, weights.subset("target"))
        self.auxiliary = MfScorer(config, weights.subset("auxiliary"))

    def score(self, users: Tensor, items: Tensor) -> Tensor:
        """Return ratings."""
        return self.target.score(users, items)

    def fold_in(self, reviews: Shard) -> Tensors:
        """Solve the new users in each domain, and map those who have no target rating."""
        target = self.target.fold_in(reviews.select(reviews.domain == TARGET))
        auxiliary = self.auxiliary.fold_in(reviews.select(reviews.domain == AUXILIARY))
        with torch.device("meta"):
            mapping = _mapping(self.config)
        mapping.load_state_dict(dict(self.weights), strict=False, assign=True)
        return _target_users(mapping, target["user/mean"], auxiliary["user/mean"], reviews)


class Emcdr(Model[EmcdrConfig]):
    """Two `mf` models, and a mapping that is fitted on the users of both."""

    Config = EmcdrConfig
    scorer_class = EmcdrScorer

    def __init__(self, config: EmcdrConfig, info: DataInfo) -> None:
        super().__init__(config, info)
        self.mapping = _mapping(config)

    def setup(self, data: TrainingData) -> None:
        """Build each domain's factorisation, and find the users of both."""

        def factorisation(domain: int) -> Mf:
            train = data.train.select(data.train.domain == domain)
            return build_model(Mf, self.config, replace(data, train=train))

        self.target = factorisation(TARGET)
        self.auxiliary = factorisation(AUXILIARY)
        in_target = self.target.data.train.by_user.counts
        in_auxiliary = self.auxiliary.data.train.by_user.counts
        self.shared_users = ((in_target > 0) & (in_auxiliary > 0)).nonzero()[:, 0]
        self.user_weight = (in_target / (in_target + _HALF_TRUSTED))[self.shared_users]
        self.total_weight = max(float(data.group.sum_rows(self.user_weight)), 1.0)
        self.mapping.reset_parameters(data.seed)

    def configure_optimizers(self) -> Optimizer:
        """Return Adam for the mapping."""
        weight_decay = self.config.network_penalty / self.total_weight
        return self.mapping.adam(self.config.learning_rate, weight_decay)

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Sweep each domain, and then fit the mapping between their users."""
        losses = {
            "target": self.target.sweep()["prediction"],
            "auxiliary": self.auxiliary.sweep()["prediction"],
        }
        inputs = self.auxiliary.users.mean[self.shared_users]
        wanted = self.target.users.mean[self.shared_users]
        (optimizer,) = self.optimizers
        optimizer.param_groups[0]["lr"] = self.config.learning_rate / epoch**0.5
        for _ in range(_STEPS_AN_EPOCH):
            errors = (self.mapping(inputs) - wanted)[:, self.target.users.free]
            loss = errors.square().sum(1).dot(self.user_weight) / (2 * self.total_weight)
            self.optimizer_step(loss, optimizer)
        return losses | {"mapping": float(self.data.group.all_reduce(loss.detach()))}

    def export(self) -> Weights:
        """Return both domains' items, the mapping, and the users' rows in the target."""
        both = self.target.export().with_prefix("target")
        both |= self.auxiliary.export().with_prefix("auxiliary")
        by_user = _target_users(
            self.mapping, self.target.users.mean, self.auxiliary.users.mean, self.data.train
        )
        return Weights(by_user, both.by_item, both.shared | self.mapping.state_dict())

    @classmethod
    def missing(cls, info: DataInfo) -> str | None:
        """Refuse DATA of one domain."""
        if info.n_domains == 1:
            return f"a second domain, which `prepare` takes as {argument('auxiliary')}"
        return None

    @classmethod
    def footprint(cls, config: EmcdrConfig) -> Footprint:
        """Count two factorisations."""
        return Mf.footprint(config) + Mf.footprint(config)
