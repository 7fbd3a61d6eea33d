"""The alternating updates of section 3.5."""

from typing import ClassVar

import torch
from torch import Tensor

from raytrain.models.aae_rs import network
from raytrain.models.aae_rs.config import PAPER, AaeRsConfig
from raytrain.models.aae_rs.inputs import Inputs, Step, of_new_users
from raytrain.models.base import Model, Setup, Tensors, Weights
from raytrain.models.batches import batches, shuffled
from raytrain.models.parameters import Parameters, Rule, generator
from raytrain.models.shard import WORDS, Shard

LOSSES = ("adversarial", "review_reconstruction", "user_reconstruction", "item_reconstruction", "pull", "prediction")
_NOISE_ROWS = 1 << 12


class AaeRs(Model[AaeRsConfig]):
    Config = AaeRsConfig
    presets: ClassVar = {"paper": PAPER}
    lists = WORDS

    def __init__(self, config: AaeRsConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        shard, group = self.shard, self.group
        dealt = batches(shard, config, group, self.seed)
        key = self.seed, len(dealt), config.leave_out, config.residuals, config.profiles, config.text
        self.inputs = shard.remember("aae-rs", key, lambda: Inputs(config, shard, group, dealt))
        self.n_reviews = sum(batch.size for batch in dealt)
        self.reads_text = config.text and shard.catalogue.n_words > 0
        self.adversarial = self.reads_text and config.discriminator
        noise = torch.randn(_NOISE_ROWS, config.hidden, generator=generator(self.seed, "noise"))
        self.noise = noise.to(shard.device) * (config.lambda1 if config.noise is None else config.noise)
        self.weights = Parameters(config.optimizer, group, self.seed, shard.device)
        self.steps_done = 0
        self._add_parameters()

    def _add_parameters(self) -> None:
        config, weights, catalogue, width = self.config, self.weights, self.shard.catalogue, self.config.hidden
        start = 0.01 if config.residuals else 0.1
        self.tables: tuple[str, ...] = ()
        self.rating_side = weights.add_layer("head.1", width, config.head_hidden)
        self.rating_side += weights.add_layer("head.2", config.head_hidden, 1, gain=0.1)
        # The user auto-encoder's weights are indexed by item, and the item auto-encoder's by user.
        for side, keys in (("user", catalogue.item_keys), ("item", self.shard.user_keys)):
            self.tables += weights.add_table(f"{side}.encoder", keys, width, start, per_user=side == "item")
            self.rating_side += weights.add_table(f"{side}.decoder", keys, width + 1, start, per_user=side == "item")
            self.rating_side += weights.add(f"{side}.bias", torch.zeros(width))
            if (profile := self.inputs.whole[side].profile) is not None:
                self.rating_side += weights.add_matrix(f"{side}.profile", profile.shape[1], width, 0.2)
        if self.reads_text:
            self.review_side = (
                weights.add_matrix("review.encoder", catalogue.n_words, width, start)
                + weights.add_matrix("review.decoder", catalogue.n_words, width + 1, start)
                + weights.add("review.bias", torch.zeros(width))
            )
        if self.adversarial:
            self.discriminator = weights.add_layer("discriminator.1", width, config.discriminator_hidden)
            self.discriminator += weights.add_layer("discriminator.2", config.discriminator_hidden, 1)

    def epoch(self, number: int) -> dict[str, float]:
        steps = self.inputs.steps
        losses = [self.step(steps[index]) for index in shuffled(len(steps), self.seed, number)]
        means = self.group.sum(torch.stack([torch.stack(list(step.values())) for step in losses]).detach().mean(0))
        return dict(zip(losses[0], means.tolist(), strict=True))

    def step(self, step: Step) -> Tensors:
        """Update D, then the review auto-encoder, then the rating auto-encoders and the head."""
        config, weights, reviews, size = self.config, self.weights, step.batch.reviews, step.batch.size
        slowing = 1 + self.steps_done / config.halving_steps if config.halving_steps else 1
        rate = config.learning_rate / slowing
        self.steps_done += 1

        user_code, item_code = self._encode(step, "user"), self._encode(step, "item")
        relation = user_code * item_code
        error = network.rate(weights, relation, config.residuals) - step.target
        # Equations 5 and 6 are sums over reviews, so a batch estimates them without bias.
        user_loss = network.rating_reconstruction(user_code, reviews.by_item(weights["user.decoder"]), step.level)
        item_loss = network.rating_reconstruction(item_code, reviews.by_user(weights["item.decoder"]), step.level)
        losses = {
            "prediction": error.dot(error) / size,  # Equation 13.
            "user_reconstruction": user_loss * (self.n_reviews / size / self.inputs.n_users),
            "item_reconstruction": item_loss * (self.n_reviews / size / self.inputs.n_items),
        }
        total = config.lambda5 * losses["prediction"]
        total = total + config.lambda3 * (losses["user_reconstruction"] + losses["item_reconstruction"])
        if self.reads_text:
            total = total + self._fuse(step, relation, slowing, losses)
        table_penalty = config.lambda2 + 2 * config.lambda5 * config.table_penalty / self.n_reviews
        weights.descend(  # Equations 16 and 17.
            total,
            Rule(self.rating_side, rate, config.lambda2),
            Rule(self.tables, (config.table_rate or config.learning_rate) / slowing, table_penalty),
        )
        return {name: loss.detach() for name, loss in losses.items()}

    def _fuse(self, step: Step, relation: Tensor, slowing: float, losses: Tensors) -> Tensor:
        """Update D and the review auto-encoder. Returns what the reviews add to the rating side's loss."""
        config, weights, words, size = self.config, self.weights, step.batch.words, step.batch.size
        worded = (words.pattern.offsets.diff() > 0).to(relation.dtype)  # A review without words has no relation.

        def pull(code: Tensor, relation: Tensor) -> Tensor:  # Equation 10.
            return (code - relation).square().sum(1).dot(worded) / (2 * size if config.pull == "mean" else 2)

        code = network.encode_reviews(weights, words)
        losses["review_reconstruction"] = network.review_reconstruction(weights, words, code) / size
        losses["pull"] = pull(code, relation.detach())
        own = config.lambda3 * losses["review_reconstruction"] + config.lambda4 * losses["pull"]
        if self.adversarial:
            noisy = relation + self.noise_of(step)  # Equation 8.
            terms = network.real_term(weights, noisy.detach()) + network.fake_term(weights, code.detach())
            losses["adversarial"] = terms.dot(worded) / size  # Equation 7.
            rule = Rule(self.discriminator, config.discriminator_rate / slowing, config.lambda2)
            weights.descend(-config.lambda1 * losses["adversarial"], rule)  # Equation 14.
            judge = weights.detached("discriminator")
            own = own + network.fake_term(judge, code).dot(worded) * (config.lambda1 / size)
        weights.descend(own, Rule(self.review_side, config.learning_rate / slowing, config.lambda2))  # Equation 15.

        added = config.lambda4 * pull(network.encode_reviews(weights.detached("review"), words), relation)
        if self.adversarial:
            added = added + network.real_term(judge, noisy).dot(worded) * (config.lambda1 / size)
        return added

    def noise_of(self, step: Step) -> Tensor:
        """Each review takes a row of a fixed normal table, by its key and the step."""
        return self.noise.index_select(0, (step.batch.bits + self.steps_done) & (_NOISE_ROWS - 1))

    def _sums(self, weights: Tensors, side: str) -> Tensor:
        sums = self.inputs.vectors[side] @ weights[f"{side}.encoder"]
        return self.group.differentiable_sum(sums) if side == "item" else sums

    def _encode(self, step: Step, side: str) -> Tensor:
        reviews = step.batch.reviews
        owner, partner, reading = (
            (reviews.by_user, reviews.by_item, step.user)
            if side == "user"
            else (reviews.by_item, reviews.by_user, step.item)
        )
        sums = owner(self._sums(self.weights, side))
        if reading.own is not None:
            sums = torch.addcmul(sums, -reading.own, partner(self.weights[f"{side}.encoder"]))
        return network.encode_ratings(self.weights, side, sums, reading)

    def state(self) -> Weights:
        return self.weights.state() | Weights(shared={"steps_done": torch.tensor(self.steps_done)})

    def restore(self, state: Weights) -> None:
        self.weights.restore(state)
        self.steps_done = int(state["steps_done"])

    def export(self) -> Weights:
        weights = self.weights.detached("user", "item", "head")
        user_code, item_code = (
            network.encode_ratings(weights, side, self._sums(weights, side), self.inputs.whole[side])
            for side in ("user", "item")
        )
        kept = self.weights.detached("head", "user.encoder", "user.bias", "user.profile")
        return Weights(
            {"user_code": user_code, "user_offset": self.inputs.user_offset},
            self.inputs.shared | kept | {"item_code": item_code},
        )

    @classmethod
    def score(cls, config: AaeRsConfig, weights: Weights, users: Tensor, items: Tensor) -> Tensor:
        relation = weights["user_code"][users] * weights["item_code"][items]
        offset = weights["user_offset"][users] + weights["item_offset"][items]
        return offset + weights["unit"] * network.rate(weights.shared, relation, config.residuals)

    @classmethod
    def fold_in(cls, config: AaeRsConfig, weights: Weights, reviews: Shard) -> Tensors:
        vectors, reading, offset = of_new_users(config, weights, reviews)
        code = network.encode_ratings(weights.shared, "user", vectors @ weights["user.encoder"], reading)
        return {"user_code": code, "user_offset": offset}
