"""HFT (McAuley and Leskovec, 2013): an item's factors, through a softmax, are the topics of its reviews.

The paper samples each word's topic and runs L-BFGS. Here the topics are summed out (EM), and the factors are solved
against a quadratic model of the corpus's likelihood, inside the same least-squares sweep as `mf`.
"""

import torch
from pydantic import PositiveFloat

from raytrain.models.base import Footprint, Setup, Weights
from raytrain.models.baselines.mf import FACTORS, MfConfig, TextFactorisation, Tie
from raytrain.models.common.parameters import generator
from raytrain.data.shard import WORD_COUNTS

_BLOCK = 1 << 16
_PEAKINESS = 0.1, 20.0


class HftConfig(MfConfig):
    corpus_weight: PositiveFloat = 0.01  # The paper's mu.
    smoothing: PositiveFloat = 0.1  # Imagined uses of each word in each topic.


class Hft(TextFactorisation[HftConfig]):
    Config = HftConfig
    lists = WORD_COUNTS

    def __init__(self, config: HftConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        shard, rows = self.shard, torch.arange(len(self.shard), device=self.shard.device)
        self.blocks = shard.remember(
            "bags",
            None,
            lambda: [
                (b.item, b.words(counted=True)) for b in map(shard.select, rows.split(_BLOCK))
            ],
        )
        start = 1 + torch.rand(
            shard.catalogue.n_words, config.rank, generator=generator(self.seed, "topics")
        )
        self.topics = (start / start.sum(0)).to(shard.device)  # Phi, as words x topics.
        self.peakiness = torch.tensor(2.0, device=shard.device)  # Kappa.

    @classmethod
    def footprint(cls, config: HftConfig) -> Footprint:
        return super().footprint(config) + Footprint(word=22, item=12 * config.rank**2)

    def epoch(self, number: int) -> dict[str, float]:
        factors, weight, peakiness = (
            self.items.mean[:, FACTORS],
            self.config.corpus_weight,
            self.peakiness,
        )
        shares = (peakiness * factors).softmax(1)  # Theta.
        by_item, by_word, likelihood = (
            torch.zeros_like(shares),
            torch.zeros_like(self.topics),
            shares.new_zeros(()),
        )
        for item, words in self.blocks:
            own = shares.index_select(0, item)
            chance = words.sample(own, self.topics).clamp_(min=1e-20)
            ratios = words.holding(words.stored / chance)
            by_item.index_add_(0, item, ratios @ self.topics)
            by_word += ratios.T @ own
            likelihood += chance.log_().dot(words.stored)
        by_item, by_word, likelihood = self.group.sum_each(
            [by_item * shares, by_word * self.topics, likelihood]
        )
        self.topics = (by_word + self.config.smoothing) / (by_word + self.config.smoothing).sum(0)

        expected = by_item.sum(1, keepdim=True) * shares
        surplus, centred = by_item - expected, factors - (shares * factors).sum(1, keepdim=True)
        newton = (surplus * factors).sum() / (expected * centred.square()).sum().clamp(min=1e-9)
        self.peakiness = (peakiness + newton.clamp(-1, 1)).clamp(*_PEAKINESS)
        curvature = weight * peakiness**2 * torch.maximum(expected, by_item)
        tie = Tie(curvature.diag_embed(), curvature * factors + weight * peakiness * surplus)
        return self.sweep(None, tie) | {"corpus": float(-likelihood / by_item.sum().clamp(min=1))}

    def state(self) -> Weights:
        return super().state() | Weights(
            shared={"topics": self.topics, "peakiness": self.peakiness}
        )

    def restore(self, state: Weights) -> None:
        super().restore(state)
        self.topics, self.peakiness = state["topics"], state["peakiness"]
