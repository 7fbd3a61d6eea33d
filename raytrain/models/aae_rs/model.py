"""The review auto-encoder, the discriminator, and the alternating updates of section 3.5."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid
from torch.optim import Optimizer

from raytrain.data.shard import WORDS, DataInfo
from raytrain.io.weights import Tensors
from raytrain.models.aae_rs import optimizers
from raytrain.models.aae_rs.autoencoders import RatingAutoencoders
from raytrain.models.aae_rs.config import PAPER, AaeRsConfig
from raytrain.models.aae_rs.network import Discriminator, RatingHead, ReviewAutoencoder
from raytrain.models.base import Footprint
from raytrain.models.batches import Batch
from raytrain.models.seeding import normal_init_
from raytrain.models.training_data import TrainingData
from raytrain.ops.sparse import to_device

_NOISE_ROWS = 1 << 12


class AaeRs(RatingAutoencoders[AaeRsConfig]):
    """aae-RS: a review's code h is made to match the relation f * g of its user and its item."""

    Config = AaeRsConfig
    presets: ClassVar = {"paper": PAPER}
    columns = WORDS
    loss_titles: ClassVar = {"adversarial": "Adversarial loss (-1.386 when D can only guess)"}

    def __init__(self, config: AaeRsConfig, info: DataInfo) -> None:
        super().__init__(config, info, RatingHead(config))
        self.n_words = info.n_words if config.text else 0
        self.review_autoencoder = ReviewAutoencoder(self.n_words, config.width)
        self.discriminator = Discriminator(config.width, config.discriminator_hidden)
        self.noise_table: Tensor = nn.Buffer(
            torch.zeros(_NOISE_ROWS, config.width), persistent=False
        )

    def setup(self, data: TrainingData) -> None:
        """Also draw the review side's weights, and the noise."""
        super().setup(data)
        config = self.config
        self.review_autoencoder.reset_parameters(data.seed, config.initial_std)
        self.discriminator.reset_parameters(data.seed)
        noise_std = config.lambda1 if config.noise is None else config.noise
        normal_init_(self.noise_table, noise_std, data.seed, "noise")

    def configure_optimizers(self) -> list[Optimizer]:
        """Add the optimisers of equations 14 and 15."""
        config = self.config

        def optimizer(module: nn.Module, rate: float) -> Optimizer:
            group = optimizers.parameter_group(module.parameters(), rate, config.lambda2)
            return optimizers.dense_optimizer(config, group)

        self.discriminator_optimizer = optimizer(self.discriminator, config.discriminator_rate)
        self.review_optimizer = optimizer(self.review_autoencoder, config.learning_rate)
        return [
            *super().configure_optimizers(),
            self.discriminator_optimizer,
            self.review_optimizer,
        ]

    def review_step(self, sample: Batch, f: Tensor, g: Tensor, losses: Tensors) -> Tensor | float:
        """Update D, then the review auto-encoder. The rating side sees both as they then are."""
        if not self.n_words:
            return 0.0
        config = self.config
        words = sample.words
        relation = f * g
        # A review without words has no code to compare, so equations 7 and 10 leave it out.
        has_words = (to_device(words.pattern.offsets, relation.device).diff() > 0).to(f.dtype)

        def batch_mean(terms: Tensor) -> Tensor:
            return terms.dot(has_words) / sample.global_size

        def pull(h: Tensor, relation: Tensor) -> Tensor:  # Equation 10.
            halves = (h - relation).square().sum(1) / 2
            return batch_mean(halves) if config.pull == "mean" else halves.dot(has_words)

        def log_real(codes: Tensor) -> Tensor:  # Equation 7's first term: log D.
            return batch_mean(logsigmoid(self.discriminator(codes)))

        def log_fake(codes: Tensor) -> Tensor:  # Its second: log(1 - D).
            return batch_mean(logsigmoid(-self.discriminator(codes)))

        h = self.review_autoencoder(words)
        reconstruction = self.review_autoencoder.reconstruction(words, h) / sample.global_size
        losses["review_reconstruction"] = reconstruction
        losses["pull"] = pull(h, relation.detach())
        review_loss = config.lambda3 * reconstruction + config.lambda4 * losses["pull"]

        if config.discriminator:
            noisy_relation = relation + self.noise(sample)  # Equation 8.
            losses["adversarial"] = log_real(noisy_relation.detach()) + log_fake(h.detach())
            discriminator_loss = -config.lambda1 * losses["adversarial"]
            self.optimizer_step(discriminator_loss, self.discriminator_optimizer)  # Equation 14.
            review_loss = review_loss + config.lambda1 * log_fake(h)
        self.optimizer_step(review_loss, self.review_optimizer)  # Equation 15.

        with torch.no_grad():
            h = self.review_autoencoder(words)
        rating_loss = config.lambda4 * pull(h, relation)
        if config.discriminator:
            rating_loss = rating_loss + config.lambda1 * log_real(noisy_relation)
        return rating_loss

    def noise(self, batch: Batch) -> Tensor:
        """Return (n, width) normal noise, which follows from each review's key and the step."""
        first_rows = torch.from_numpy((batch.keys >> np.uint64(48)).astype(np.int32))
        rows = to_device((first_rows + self.global_step) % _NOISE_ROWS, self.noise_table.device)
        return self.noise_table.index_select(0, rows)

    @classmethod
    def footprint(cls, config: AaeRsConfig) -> Footprint:
        """Add the words, which also have transposes if every loss sees every review."""
        return super().footprint(config) + Footprint(word=4 if config.side_rows else 16)
