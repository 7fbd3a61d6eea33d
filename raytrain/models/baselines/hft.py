"""HFT (McAuley and Leskovec, 2013): a softmax of an item's factors gives its reviews' topics.

The paper samples each word's topic and runs L-BFGS. Here the topics are summed out (EM), and the
factors are solved against a quadratic model of the corpus's likelihood, in the same least-squares
sweep as `mf`.
"""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from raytrain.data.shard import WORD_COUNTS, DataInfo, Shard
from raytrain.models.base import Footprint
from raytrain.models.baselines.mf import FACTORS, MfConfig, QuadraticTerm, TextFactorisation
from raytrain.models.seeding import generator
from raytrain.models.training_data import TrainingData
from raytrain.ops.sparse import SparseMatrix

_BLOCK = 1 << 16
_KAPPA_LIMITS = (0.1, 20.0)


class HftConfig(MfConfig):
    """The settings of `hft`."""

    corpus_weight: PositiveFloat = 0.01  # The paper's mu.
    smoothing: PositiveFloat = 0.1  # Imagined uses of each word in each topic.


class Hft(TextFactorisation[HftConfig]):
    """Matrix factorisation and a topic model, in the paper's symbols.

    Attributes:
        phi: Each topic's distribution over the words: (words, rank).
        kappa: How peaked an item's topics are: `theta = softmax(kappa * factors)`.
    """

    Config = HftConfig
    columns = WORD_COUNTS

    def __init__(self, config: HftConfig, info: DataInfo) -> None:
        super().__init__(config, info)
        self.phi: Tensor = nn.Buffer(torch.zeros(info.n_words, config.rank))
        self.kappa: Tensor = nn.Buffer(torch.tensor(2.0))

    def setup(self, data: TrainingData) -> None:
        """Build the bags of words, and start from nearly flat topics."""
        super().setup(data)
        self.bags = data.train.cached("bags", None, lambda: _bags_in_blocks(data.train))
        start = 1 + torch.rand(self.phi.shape, generator=generator(data.seed, "topics"))
        self.phi.copy_(start / start.sum(0))

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Update the topics by EM and kappa by Newton's method, and then sweep the factors."""
        config = self.config
        kappa = self.kappa
        factors = self.items.mean[:, FACTORS]
        theta = (kappa * factors).softmax(1)

        item_topics, word_topics, log_likelihood = self._expected_counts(theta)
        smoothed = word_topics + config.smoothing
        self.phi = smoothed / smoothed.sum(0)

        expected = item_topics.sum(1, keepdim=True) * theta
        surplus = item_topics - expected
        centred = factors - (theta * factors).sum(1, keepdim=True)
        newton = (surplus * factors).sum() / (expected * centred.square()).sum().clamp(min=1e-9)
        self.kappa = (kappa + newton.clamp(-1, 1)).clamp(*_KAPPA_LIMITS)

        curvature = config.corpus_weight * kappa**2 * torch.maximum(expected, item_topics)
        slope = config.corpus_weight * kappa * surplus
        corpus = QuadraticTerm(curvature.diag_embed(), curvature * factors + slope)
        loss_of_a_word = -log_likelihood / item_topics.sum().clamp(min=1)
        return self.sweep(item_term=corpus) | {"corpus": float(loss_of_a_word)}

    def _expected_counts(self, theta: Tensor) -> list[Tensor]:
        """The E step: each topic's uses by item and by word, and the corpus's log likelihood."""
        by_item = torch.zeros_like(theta)
        by_word = torch.zeros_like(self.phi)
        log_likelihood = theta.new_zeros(())
        for item, counts in self.bags:
            review_theta = theta.index_select(0, item)
            probability = counts.sddmm(review_theta, self.phi).clamp_(min=1e-20)
            ratios = counts.with_values(counts.values_or_ones / probability)
            by_item.index_add_(0, item, ratios @ self.phi)
            by_word += ratios.T @ review_theta
            log_likelihood += probability.log_().dot(counts.values_or_ones)
        sums = [by_item * theta, by_word * self.phi, log_likelihood]
        return self.data.group.all_reduce_many(sums)

    @classmethod
    def footprint(cls, config: HftConfig) -> Footprint:
        """Add the bags of words with their transposes, and each item's curvature."""
        return super().footprint(config) + Footprint(word=22, item=12 * config.rank**2)


def _bags_in_blocks(reviews: Shard) -> list[tuple[Tensor, SparseMatrix]]:
    """Return each block of reviews as their items, and their word counts."""
    rows = torch.arange(len(reviews), device=reviews.device)
    blocks = map(reviews.select, rows.split(_BLOCK))
    return [(block.item, block.words(counted=True)) for block in blocks]
