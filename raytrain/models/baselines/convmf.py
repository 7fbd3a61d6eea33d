"""ConvMF- (Kim et al., 2016, with a fully connected network): item factors near what a network reads in the reviews."""

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from raytrain.models.base import Footprint, Setup, Units, Weights
from raytrain.models.baselines.documents import documents
from raytrain.models.baselines.mf import FACTORS, MfConfig, TextFactorisation, Tie
from raytrain.models.common.parameters import Parameters, Rule, layer
from raytrain.data.shard import WORDS

_STEPS = 5


class ConvMfConfig(MfConfig):
    words: PositiveInt = Field(1000, le=20_000)
    hidden: Units = 32
    tie: PositiveFloat = 5.0  # The paper's lambda_V.
    network_penalty: NonNegativeFloat = 0.3
    learning_rate: PositiveFloat = 0.01


class ConvMf(TextFactorisation[ConvMfConfig]):
    Config = ConvMfConfig
    lists = WORDS

    def __init__(self, config: ConvMfConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        shard = self.shard
        self.documents = shard.remember(
            "documents",
            config.words,
            lambda: documents(shard, shard.item, shard.catalogue.n_items, config.words, self.group),
        )
        self.network = Parameters("adam", self.group, self.seed, shard.device)
        self.names = self.network.add_layer(
            "first", self.documents.shape[1], config.hidden, gain=3.0
        )
        self.names += self.network.add_layer("second", config.hidden, config.rank, gain=0.1)

    @classmethod
    def footprint(cls, config: ConvMfConfig) -> Footprint:
        return super().footprint(config) + Footprint(word=4, item=4 * config.words)

    def _read(self, rows: Tensor) -> Tensor:
        return layer(self.network, "second", layer(self.network, "first", rows).tanh())

    def epoch(self, number: int) -> dict[str, float]:
        config, share, count = (
            self.config,
            self.group.share(len(self.documents)),
            float(self.rated_items.sum()),
        )
        for _ in range(_STEPS):
            errors = (
                (self._read(self.documents[share]) - self.items.mean[share, FACTORS])
                .square()
                .sum(1)
            )
            loss = errors.dot(self.rated_items[share]) / (2 * count)
            self.network.descend(
                loss, Rule(self.names, config.learning_rate, config.network_penalty / count)
            )
        with torch.no_grad():
            tie = Tie(
                config.tie * torch.eye(config.rank, device=self.shard.device),
                config.tie * self._read(self.documents),
            )
        return self.sweep(None, tie) | {"network": float(self.group.sum(loss.detach()))}

    def state(self) -> Weights:
        return super().state() | self.network.state().under("network")

    def restore(self, state: Weights) -> None:
        super().restore(state)
        self.network.restore(state.part("network"))
