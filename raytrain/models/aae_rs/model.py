"""The review auto-encoder, the discriminator, and the alternating updates of section 3.5."""

from typing import ClassVar

import torch
from torch import Tensor

from raytrain.models.aae_rs import network
from raytrain.models.aae_rs.autoencoders import Autoencoders
from raytrain.models.aae_rs.config import PAPER, AaeRsConfig
from raytrain.models.aae_rs.network import Code
from raytrain.models.base import Footprint, Setup, Tensors
from raytrain.models.common.batches import Batch
from raytrain.models.common.parameters import Rule, generator
from raytrain.data.shard import WORDS
from raytrain.ops import sent

_NOISE_ROWS = 1 << 12


def _heads_profile(config: AaeRsConfig) -> bool:
    """Whether the head reads only the profile's units, and the others reach the prediction through the product."""
    return config.product and config.profile_units > 0


class AaeRs(Autoencoders[AaeRsConfig]):
    Config = AaeRsConfig
    presets: ClassVar = {"paper": PAPER}
    lists = WORDS

    def __init__(self, config: AaeRsConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        weights, width = self.weights, config.width
        n_words = self.shard.catalogue.n_words if config.text else 0
        self.reads_text = n_words > 0
        self.review_side = (
            weights.add_matrix("review.encoder", n_words, width, self.start)
            + weights.add_matrix("review.decoder", n_words, width + 1, self.start)
            + weights.add("review.bias", torch.zeros(width))
        )
        self.discriminator = weights.add_layer(
            "discriminator.1", width, config.discriminator_hidden
        )
        self.discriminator += weights.add_layer("discriminator.2", config.discriminator_hidden, 1)
        noise = torch.randn(_NOISE_ROWS, width, generator=generator(self.seed, "noise"))
        self.noise = noise.to(self.shard.device) * (
            config.lambda1 if config.noise is None else config.noise
        )

    @classmethod
    def footprint(cls, config: AaeRsConfig) -> Footprint:
        return super().footprint(config) + Footprint(word=4 if config.side_rows else 16)

    def stream_to(self, device: torch.device) -> None:
        super().stream_to(device)
        self.noise = self.noise.to(device)

    def add_head(self) -> tuple[str, ...]:
        inputs = self.config.profile_units if _heads_profile(self.config) else self.config.width
        first = self.weights.add_layer("head.1", inputs, self.config.head_hidden)
        return first + self.weights.add_layer("head.2", self.config.head_hidden, 1, gain=0.1)

    @classmethod
    def head(
        cls, config: AaeRsConfig, weights: Tensors, user_code: Code, item_code: Code
    ) -> Tensor:
        user, item = (
            code[1] if _heads_profile(config) else network.joined(code)
            for code in (user_code, item_code)
        )
        return network.rate(weights, user * item, config.residuals)

    def fuse(
        self, batch: Batch, user_code: Tensor, item_code: Tensor, losses: Tensors
    ) -> Tensor | float:
        """Update D, then the review auto-encoder; the rating side follows, and sees both as they now are."""
        if not self.reads_text:
            return 0.0
        config, weights, words, size = self.config, self.weights, batch.words, batch.size
        relation = user_code * item_code
        # A review without words has no relation.
        worded = (sent(words.pattern.offsets, relation.device).diff() > 0).to(relation.dtype)

        def pull(code: Tensor, relation: Tensor) -> Tensor:  # Equation 10.
            return (code - relation).square().sum(1).dot(worded) / (
                2 * size if config.pull == "mean" else 2
            )

        code = network.encode_reviews(weights, words)
        losses["review_reconstruction"] = network.review_reconstruction(weights, words, code) / size
        losses["pull"] = pull(code, relation.detach())
        own = config.lambda3 * losses["review_reconstruction"] + config.lambda4 * losses["pull"]
        if config.discriminator:
            noisy = relation + self.noise_of(batch)  # Equation 8.
            terms = network.real_term(weights, noisy.detach()) + network.fake_term(
                weights, code.detach()
            )
            losses["adversarial"] = terms.dot(worded) / size  # Equation 7.
            rule = Rule(
                self.discriminator, config.discriminator_rate / self.slowing, config.lambda2
            )
            weights.descend(-config.lambda1 * losses["adversarial"], rule)  # Equation 14.
            judge = weights.detached("discriminator")
            own = own + network.fake_term(judge, code).dot(worded) * (config.lambda1 / size)
        rule = Rule(self.review_side, config.learning_rate / self.slowing, config.lambda2)
        weights.descend(own, rule)  # Equation 15.

        added = config.lambda4 * pull(
            network.encode_reviews(weights.detached("review"), words), relation
        )
        if config.discriminator:
            added = added + network.real_term(judge, noisy).dot(worded) * (config.lambda1 / size)
        return added

    def noise_of(self, batch: Batch) -> Tensor:
        """Each review takes a row of a fixed normal table, by its key and the step."""
        return self.noise.index_select(
            0, (sent(batch.bits, self.noise.device) + self.steps_done) & (_NOISE_ROWS - 1)
        )
