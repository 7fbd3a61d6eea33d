"""ConvMF- (Kim et al., 2016): item factors stay near what a network reads in the item's reviews.

As in the aae-RS paper, the network is fully connected.
"""

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch.optim import Optimizer

from raytrain.data.shard import WORDS, DataInfo
from raytrain.models.base import Footprint, Units
from raytrain.models.baselines.documents import documents
from raytrain.models.baselines.mf import FACTORS, MfConfig, QuadraticTerm, TextFactorisation
from raytrain.models.baselines.mlp import Mlp
from raytrain.models.training_data import TrainingData

_STEPS_AN_EPOCH = 5


class ConvMfConfig(MfConfig):
    """The settings of `convmf`."""

    words: PositiveInt = Field(1000, le=20_000)
    hidden: Units = 32
    tie: PositiveFloat = 5.0  # The paper's lambda_V.
    network_penalty: NonNegativeFloat = 0.3
    learning_rate: PositiveFloat = 0.01


class ConvMf(TextFactorisation[ConvMfConfig]):
    """Alternates gradient steps on the network with a least-squares sweep of the factors."""

    Config = ConvMfConfig
    columns = WORDS

    def __init__(self, config: ConvMfConfig, info: DataInfo) -> None:
        super().__init__(config, info)
        self.network = Mlp(min(config.words, info.n_words), config.hidden, config.rank)

    def setup(self, data: TrainingData) -> None:
        """Build each item's document."""
        super().setup(data)
        train = data.train
        n_words = self.config.words
        self.documents = train.cached(
            "documents", n_words, lambda: documents(train, train.by_item, n_words, data.group)
        )
        self.n_rated_items = float(self.rated_items.sum())
        self.network.reset_parameters(data.seed, first_gain=3.0)

    def configure_optimizers(self) -> Optimizer:
        """Return Adam for the network."""
        weight_decay = self.config.network_penalty / self.n_rated_items
        return self.network.adam(self.config.learning_rate, weight_decay)

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Fit the network to the item factors, and then the factors to both it and the ratings."""
        group = self.data.group
        own = group.own_slice(len(self.documents))
        for _ in range(_STEPS_AN_EPOCH):
            errors = self.network(self.documents[own]) - self.items.mean[own, FACTORS]
            loss = errors.square().sum(1).dot(self.rated_items[own]) / (2 * self.n_rated_items)
            self.optimizer_step(loss, *self.optimizers)

        with torch.no_grad():
            expected = self.network(self.documents)
        identity = torch.eye(self.config.rank, device=expected.device)
        tie = QuadraticTerm(self.config.tie * identity, self.config.tie * expected)
        return self.sweep(item_term=tie) | {"network": float(group.all_reduce(loss.detach()))}

    @classmethod
    def footprint(cls, config: ConvMfConfig) -> Footprint:
        """Add the items' documents."""
        return super().footprint(config) + Footprint(word=4, item=4 * config.words)
