"""EMCDR (Man et al., 2017): a factorisation of each domain, and a network that maps one's users to the other's."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from raytrain.errors import argument
from raytrain.models.base import Footprint, Model, Setup, Tensors, Units, Weights
from raytrain.models.baselines.mf import ITEM_BIAS, Mf, MfConfig
from raytrain.models.common.parameters import Parameters, Rule, layer
from raytrain.data.shard import AUXILIARY, TARGET, Shard

_DOMAINS = {"target": TARGET, "auxiliary": AUXILIARY}
_STEPS = 20


class EmcdrConfig(MfConfig):
    hidden: Units = 16
    network_penalty: NonNegativeFloat = 0.3
    learning_rate: PositiveFloat = 0.02


def _map(network: Tensors, users: Tensor) -> Tensor:
    return layer(network, "second", layer(network, "first", users).tanh())


def _users(network: Tensors, target: Tensor, auxiliary: Tensor, reviews: Shard) -> Tensors:
    """A user's own factors if they have rated in the target domain, otherwise the mapped ones."""
    mapped = _map(network, auxiliary)
    mapped[:, ITEM_BIAS] = 1
    return {"target/user/mean": torch.where(reviews.cold_users()[:, None], mapped, target)}


class Emcdr(Model[EmcdrConfig]):
    Config = EmcdrConfig

    def __init__(self, config: EmcdrConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        shard = self.shard
        self.parts = {
            name: Mf(config, replace(setup, train=shard.select(shard.domain == d)))
            for name, d in _DOMAINS.items()
        }
        target, auxiliary = (part.shard.by_user.counts for part in self.parts.values())
        self.shared_users = ((target > 0) & (auxiliary > 0)).nonzero()[:, 0]
        self.trust = (target / (target + 5))[
            self.shared_users
        ]  # Factors from few ratings are mostly the prior's.
        self.network = Parameters("adam", self.group, self.seed, shard.device)
        self.names = self.network.add_layer("first", 2 + config.rank, config.hidden)
        self.names += self.network.add_layer("second", config.hidden, 2 + config.rank, gain=0.1)

    @classmethod
    def lacks(cls, manifest: dict[str, Any]) -> str | None:
        if lack := super().lacks(manifest):
            return lack
        if len(manifest["scales"]) == 1:
            return f"a second domain, which `prepare` takes as {argument('auxiliary')}"
        return None

    @classmethod
    def footprint(cls, config: EmcdrConfig) -> Footprint:
        return Mf.footprint(config) + Mf.footprint(config)

    def epoch(self, number: int) -> dict[str, float]:
        losses = {name: part.sweep()["prediction"] for name, part in self.parts.items()}
        target, auxiliary = (part.users.mean[self.shared_users] for part in self.parts.values())
        free, total = self.parts["target"].users.free, max(float(self.group.total(self.trust)), 1.0)
        rule = Rule(
            self.names, self.config.learning_rate / number**0.5, self.config.network_penalty / total
        )
        for _ in range(_STEPS):
            loss = (_map(self.network, auxiliary) - target)[:, free].square().sum(1).dot(
                self.trust
            ) / (2 * total)
            self.network.descend(loss, rule)
        return losses | {"mapping": float(self.group.sum(loss.detach()))}

    def state(self) -> Weights:
        state = self.network.state().under("network")
        for name, part in self.parts.items():
            state |= part.state().under(name)
        return state

    def restore(self, state: Weights) -> None:
        self.network.restore(state.part("network"))
        for name, part in self.parts.items():
            part.restore(state.part(name))

    def export(self) -> Weights:
        network = self.network.detached("")
        target, auxiliary = (part.export().under(name) for name, part in self.parts.items())
        users = _users(
            network, target["target/user/mean"], auxiliary["auxiliary/user/mean"], self.shard
        )
        return Weights(users, target.shared | auxiliary.shared | network)

    @classmethod
    def score(cls, config: EmcdrConfig, weights: Weights, users: Tensor, items: Tensor) -> Tensor:
        return Mf.score(config, weights.part("target"), users, items)

    @classmethod
    def fold_in(cls, config: EmcdrConfig, weights: Weights, reviews: Shard) -> Tensors:
        target, auxiliary = (
            Mf.fold_in(config, weights.part(name), reviews.select(reviews.domain == domain))[
                "user/mean"
            ]
            for name, domain in _DOMAINS.items()
        )
        return _users(weights.shared, target, auxiliary, reviews)
