"""The users' and the items' rating auto-encoders, and a rating predicted from their two codes."""

from typing import TypeVar

import torch
from torch import Tensor

from raytrain.models.aae_rs import network
from raytrain.models.aae_rs.config import AutoencoderConfig
from raytrain.models.aae_rs.inputs import Inputs, Step, level, of_new_users
from raytrain.models.aae_rs.network import Code
from raytrain.models.base import Footprint, Model, Setup, Tensors, Weights, dot
from raytrain.models.common.batches import Batch, Sample, batches, shuffled
from raytrain.models.common.leaveout import regress
from raytrain.models.common.parameters import Parameters, Rule
from raytrain.data.shard import Shard
from raytrain.ops import sent

C = TypeVar("C", bound=AutoencoderConfig)
_BLOCK = 1 << 16


def _code(config: AutoencoderConfig, table: Tensor, rows: Tensor) -> Code:
    found = table[rows]
    return found.tensor_split([config.hidden], -1) if config.profile_units else [found]


def _product(user_code: Code, item_code: Code) -> Tensor:
    """Centred, so that the tables can speak only of pairs: as a second set of biases they would overfit at once."""
    return 4 * dot(user_code[0] - 0.5, item_code[0] - 0.5)


class Autoencoders(Model[C]):
    def __init__(self, config: C, setup: Setup) -> None:
        super().__init__(config, setup)
        shard, group = self.shard, self.group
        dealt = batches(shard, config, group, self.seed)
        key = (
            self.seed,
            len(dealt),
            config.leave_out,
            config.residuals,
            bool(config.profile_units),
            config.text,
        )
        self.inputs = shard.remember("encoders", key, lambda: Inputs(config, shard, group, dealt))
        self.n_reviews, self.steps_done = sum(batch.size for batch in dealt), 0
        self.weights = weights = Parameters(config.optimizer, group, self.seed, shard.device)
        self.start = 0.01 if config.residuals else 0.1  # The deviation of a table's first values.
        self.tables: tuple[str, ...] = ()
        self.layers = self.add_head()
        self.trust = torch.ones((), device=shard.device)
        self._exported: Weights | None = None  # Until the next step.
        # The user auto-encoder's weights are indexed by item, and the item auto-encoder's by user.
        for side, keys in (("user", shard.catalogue.item_keys), ("item", shard.user_keys)):
            self.tables += weights.add_table(
                f"{side}.encoder", keys, config.hidden, self.start, per_user=side == "item"
            )
            self.layers += weights.add_table(
                f"{side}.decoder", keys, config.width + 1, self.start, per_user=side == "item"
            )
            self.layers += weights.add(f"{side}.bias", torch.zeros(config.width))
            if (profile := self.inputs.whole[side].profile) is not None:
                self.layers += weights.add_matrix(
                    f"{side}.profile", profile.shape[1], config.profile_units, 0.2
                )
        if config.averaged_steps > 1:
            weights.keep_average(
                [name for name in self.tables + self.layers if "decoder" not in name]
            )

    @classmethod
    def footprint(cls, config: C) -> Footprint:
        row = 4 * (
            9 * config.hidden + 8 * config.width + 60
        )  # Values, gradients, Adam, the best copy; profiles.
        return Footprint(review=330, user=row, item=row)

    @classmethod
    def streamed_footprint(cls, config: C, reviews: int) -> Footprint | None:
        tables, steps = cls.footprint(config), max(config.steps(reviews), 1)
        activations, words = 4 * (8 * config.width + 100), 0.0
        if not config.side_rows:  # Every loss then sees the whole batch.
            activations, words = 3 * activations, 2 * tables.word
        return Footprint(
            review=activations / steps,
            word=words / steps,
            user=1.1 * tables.user,
            item=1.1 * tables.item,
        )

    def stream_to(self, device: torch.device) -> None:
        self.weights.move(device)
        self.trust, self._exported = self.trust.to(device), None

    def add_head(self) -> tuple[str, ...]:
        """Add the parameters that `head` reads, with names that begin with "head"."""
        return ()

    @classmethod
    def head(cls, config: C, weights: Tensors, user_code: Code, item_code: Code) -> Tensor | float:
        return 0.0

    @classmethod
    def rate(
        cls, config: C, weights: Tensors, user_code: Code, item_code: Code, trust: Tensor | float
    ) -> Tensor:
        head = cls.head(config, weights, user_code, item_code)
        return (
            _product(user_code, item_code) * trust + head
            if config.product
            else torch.as_tensor(head)
        )

    def fuse(
        self, batch: Batch, user_code: Tensor, item_code: Tensor, losses: Tensors
    ) -> Tensor | float:
        """Whatever else a step does first. Returns what that adds to the auto-encoders' loss."""
        return 0.0

    @property
    def slowing(self) -> float:
        return 1 + self.steps_done / self.config.halving_steps if self.config.halving_steps else 1

    def epoch(self, number: int) -> dict[str, float]:
        steps = self.inputs.steps
        samples = [
            self.sample(step) for step in steps
        ]  # First, so that no step has to wait for a GPU.
        losses = [
            self.step(steps[index], samples[index])
            for index in shuffled(len(steps), self.seed, number)
        ]
        means = self.group.sum(
            torch.stack([torch.stack(list(step.values())) for step in losses]).mean(0)
        )
        if self.config.product and self.group.count(len(self.valid), self.valid.device):
            self._weigh_product()
        return dict(zip(losses[0], means.tolist(), strict=True))

    def _weigh_product(self) -> None:
        """On sparse data the tables soon fit noise. The validation rows say how far to trust them."""
        weights, valid = self.export(), self.valid
        user, item, rating = (
            sent(column, self.weights.device) for column in (valid.user, valid.item, valid.rating)
        )
        untrusted, blocks = weights | Weights(shared={"trust": torch.zeros(())}), []
        for users, items in zip(user.split(_BLOCK), item.split(_BLOCK), strict=True):
            codes = (
                _code(self.config, weights[f"{side}_code"], rows)
                for side, rows in (("user", users), ("item", items))
            )
            blocks.append((self.score(self.config, untrusted, users, items), _product(*codes)))
        without, product = (torch.cat(column) for column in zip(*blocks, strict=True))
        inputs, outputs = product[:, None], (rating - without) / weights["unit"]
        self.trust = regress(inputs, outputs, [0.0], 3.0, self.group)[0].clamp(0, 1)

    def sample(self, step: Step) -> Sample:
        return step.batch.sample(
            self.config.side_rows, self.steps_done // len(self.inputs.steps), self.group
        )

    def step(self, step: Step, sample: Sample) -> Tensors:
        self._exported = None
        # A sample reaches few of the decoders' rows. The others wait for their turn.
        with (
            self.weights.narrowed("item.decoder", sample.users),
            self.weights.narrowed("user.decoder", sample.items),
        ):
            losses = self._descend(step, sample)
        self.steps_done += 1
        self.weights.update_average(1 / min(1 + self.steps_done / 4, self.config.averaged_steps))
        return {name: loss.detach() for name, loss in losses.items()}

    def _descend(self, step: Step, sample: Sample) -> Tensors:
        config, weights, device, batch = (
            self.config,
            self.weights,
            self.weights.device,
            sample.batch,
        )
        codes = self._encode(step, "user"), self._encode(step, "item")
        error = self.rate(config, weights, *codes, 1.0) - sent(step.target, device)
        user_code, item_code = (
            network.joined(
                code
                if batch is step.batch
                else [p.index_select(0, sent(batch.rows, device)) for p in code]
            )
            for code in codes
        )
        # Equations 5 and 6 are sums over reviews, so any sample estimates them without bias.
        levels, times = sent(level(batch.reviews), device), self.n_reviews / batch.size
        user_loss = network.rating_reconstruction(
            user_code, sample.by_item(weights["user.decoder"]), levels
        )
        item_loss = network.rating_reconstruction(
            item_code, sample.by_user(weights["item.decoder"]), levels
        )
        losses = {
            "prediction": error.dot(error) / step.batch.size,  # Equation 13.
            "user_reconstruction": user_loss * (times / self.inputs.n_users),
            "item_reconstruction": item_loss * (times / self.inputs.n_items),
        }
        total = config.lambda3 * (losses["user_reconstruction"] + losses["item_reconstruction"])
        total = (
            total
            + config.lambda5 * losses["prediction"]
            + self.fuse(batch, user_code, item_code, losses)
        )
        fading = 2 * config.lambda5 / self.n_reviews
        weights.descend(  # Equations 16 and 17.
            total,
            Rule(
                self.layers,
                config.learning_rate / self.slowing,
                config.lambda2 + fading * config.layer_penalty,
            ),
            Rule(
                self.tables,
                (config.table_rate or config.learning_rate) / self.slowing,
                config.lambda2 + fading * config.table_penalty,
            ),
        )
        return losses

    def _sums(self, weights: Tensors, side: str) -> Tensor:
        sums = self.inputs.vectors[side] @ weights[f"{side}.encoder"]
        return self.group.differentiable_sum(sums) if side == "item" else sums

    def _encode(self, step: Step, side: str) -> Code:
        reviews = step.batch.reviews
        owner, partner, reading = (
            (reviews.by_user, reviews.by_item, step.user)
            if side == "user"
            else (reviews.by_item, reviews.by_user, step.item)
        )
        sums, reading = owner(self._sums(self.weights, side)), reading.to(self.weights.device)
        if reading.own is not None:
            sums = torch.addcmul(sums, -reading.own, partner(self.weights[f"{side}.encoder"]))
        return network.encode_ratings(self.weights, side, sums, reading)

    def state(self) -> Weights:
        return self.weights.state() | Weights(
            shared={"steps_done": torch.tensor(self.steps_done), "trust": self.trust}
        )

    def restore(self, state: Weights) -> None:
        self.weights.restore(state)
        self.steps_done = int(state["steps_done"])
        self.trust, self._exported = state["trust"], None

    def export(self) -> Weights:
        self._exported = self._exported or self._export()
        return self._exported | Weights(shared={"trust": self.trust})

    def _export(self) -> Weights:
        weights = self.weights.detached("user", "item", "head") | self.weights.average
        device, inputs = self.weights.device, self.inputs
        user_code, item_code = (
            network.joined(
                network.encode_ratings(weights, side, self._sums(weights, side), reading.to(device))
            )
            for side, reading in inputs.whole.items()
        )
        kept = {
            name: t
            for name, t in weights.items()
            if name.startswith(("head", "user")) and "decoder" not in name
        }
        shared = inputs.shared | kept | {"item_code": item_code}
        return Weights({"user_code": user_code, "user_offset": inputs.user_offset}, shared).to(
            device
        )

    @classmethod
    def score(cls, config: C, weights: Weights, users: Tensor, items: Tensor) -> Tensor:
        codes = (
            _code(config, weights["user_code"], users),
            _code(config, weights["item_code"], items),
        )
        rated = cls.rate(config, weights.shared, *codes, weights["trust"])
        return (
            weights["user_offset"][users] + weights["item_offset"][items] + weights["unit"] * rated
        )

    @classmethod
    def fold_in(cls, config: C, weights: Weights, reviews: Shard) -> Tensors:
        vectors, reading, offset = of_new_users(config, weights, reviews)
        code = network.encode_ratings(
            weights.shared, "user", vectors @ weights["user.encoder"], reading
        )
        return {"user_code": network.joined(code), "user_offset": offset}
