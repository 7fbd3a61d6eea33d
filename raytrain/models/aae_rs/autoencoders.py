"""The users' and the items' rating auto-encoders, and a rating predicted from their two codes."""

import copy
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from raytrain.data.shard import DataInfo
from raytrain.io.weights import Tensors, Weights
from raytrain.models.aae_rs import network, optimizers
from raytrain.models.aae_rs.config import AutoencoderConfig
from raytrain.models.aae_rs.inputs import RatingInputs, SideInputs, unit_ratings
from raytrain.models.aae_rs.network import Code, RatingEncoder, RatingHead, RatingPredictor
from raytrain.models.aae_rs.scorer import AutoencoderScorer
from raytrain.models.base import Footprint
from raytrain.models.batches import Batch
from raytrain.models.common.statistics import ridge
from raytrain.models.gradient import GradientModel
from raytrain.models.tables import Embedding, ItemEmbedding, UserEmbedding
from raytrain.models.training_data import TrainingData
from raytrain.ops.sparse import Lookup, to_device

C = TypeVar("C", bound=AutoencoderConfig)

_VALID_BLOCK = 1 << 16
_PRODUCT_WEIGHT_PENALTY = 3.0


@dataclass(frozen=True)
class DecoderRows:
    """Where a sample's reviews are in a decoder's table."""

    lookup: Lookup  # Into `reached` or, without that, into the whole table.
    reached: Tensor | None = None  # The distinct rows, if the table takes sparse updates.

    @classmethod
    def sparse(cls, index: Tensor) -> "DecoderRows":
        """Number the distinct rows of `index`, so that a step costs nothing for the others."""
        reached, position = index.long().unique(return_inverse=True)
        return cls(Lookup(position, len(reached)), reached)

    def gather(self, decoder: Embedding) -> Tensor:
        """Return each review's row: (n, width + 1)."""
        if self.reached is None:
            return self.lookup.gather(decoder.weight)
        reached = to_device(self.reached, decoder.weight.device)
        return self.lookup.gather(decoder.sparse_rows(reached))


@dataclass(frozen=True)
class TrainingStep:
    """The data of one training step."""

    batch: Batch
    user_inputs: SideInputs
    item_inputs: SideInputs
    target: Tensor
    sample: Batch  # The batch, or the part of it that every loss but the prediction's sees.
    by_user: DecoderRows  # Of the sample.
    by_item: DecoderRows


class RatingAutoencoders(GradientModel[C]):
    """The rating side of aae-RS, which by itself is ReDa.

    Attributes:
        predictor: The encoders and the head.
        average: A running average of `predictor`, which is what a run predicts with.
        product_weight: How much of the centred product a prediction includes, from 0 to 1.
    """

    scorer_class: ClassVar = AutoencoderScorer

    def __init__(self, config: C, info: DataInfo, head: RatingHead | None = None) -> None:
        super().__init__(config, info)
        self.predictor = RatingPredictor(config, head)
        # A user's vector has an entry for each item, and an item's for each user.
        columns = config.width + 1
        self.user_decoder = ItemEmbedding(columns, std=config.initial_std, stream="user.decoder")
        self.item_decoder = UserEmbedding(columns, std=config.initial_std, stream="item.decoder")
        self.product_weight: Tensor = nn.Buffer(torch.ones(()))
        self._codes: Weights | None = None  # What `export` computed at the end of this epoch.

    def setup(self, data: TrainingData) -> None:
        """Build the rating vectors and the batches, and draw the dense weights."""
        config = self.config
        self.batches: list[Batch] = list(super().epoch_batches())
        self.n_reviews = sum(batch.global_size for batch in self.batches)
        largest_batch = max(batch.global_size for batch in self.batches)
        self.is_sampled = config.side_rows is not None and largest_batch > config.side_rows

        options = (config.leave_out, config.residuals, bool(config.profile_units), config.text)
        self.inputs = data.train.cached(
            "encoders",
            (data.seed, len(self.batches), options),
            lambda: RatingInputs(config, data, self.batches),
        )
        self.predictor.reset_parameters(data.seed)
        self.average: RatingPredictor | None = None
        if config.averaged_steps > 1:
            self.average = copy.deepcopy(self.predictor).requires_grad_(False)

    def configure_optimizers(self) -> list[Optimizer]:
        """Return the optimisers of equations 16 and 17."""
        config = self.config
        tables = [
            self.predictor.user_encoder.table.weight,
            self.predictor.item_encoder.table.weight,
        ]
        decoders = [self.user_decoder.weight, self.item_decoder.weight]
        layers = [
            parameter
            for parameter in self.predictor.parameters()
            if not any(parameter is table for table in tables)
        ]
        fading = 2 * config.lambda5 / self.n_reviews
        table_penalty = config.lambda2 + fading * config.table_penalty
        layer_penalty = config.lambda2 + fading * config.layer_penalty
        rate = config.learning_rate

        of_tables = optimizers.parameter_group(tables, config.table_rate or rate, table_penalty)
        if self.is_sampled:  # A sample reaches few of the decoders' rows. The others wait.
            of_layers = optimizers.parameter_group(layers, rate, layer_penalty)
            of_decoders = optimizers.parameter_group(decoders, rate, layer_penalty)
            self.rating_optimizers = [
                optimizers.dense_optimizer(config, of_layers, of_tables),
                optimizers.sparse_optimizer(config, of_decoders),
            ]
        else:
            of_layers = optimizers.parameter_group(layers + decoders, rate, layer_penalty)
            self.rating_optimizers = [optimizers.dense_optimizer(config, of_layers, of_tables)]
        return self.rating_optimizers

    def epoch_batches(self) -> list[TrainingStep]:
        """Return each batch with this epoch's sample, so that no step has to wait for a GPU."""
        turn = self.global_step // len(self.batches)
        steps = []
        for number, batch in enumerate(self.batches):
            sample = batch.subsample(self.config.side_rows, turn)
            reviews = sample.reviews
            if self.is_sampled:
                rows = (DecoderRows.sparse(reviews.user), DecoderRows.sparse(reviews.item))
            else:
                rows = (DecoderRows(reviews.by_user), DecoderRows(reviews.by_item))
            user_inputs = self.inputs.user.for_batches[number]
            item_inputs = self.inputs.item.for_batches[number]
            target = self.inputs.targets[number]
            steps.append(TrainingStep(batch, user_inputs, item_inputs, target, sample, *rows))
        return steps

    def training_step(self, step: TrainingStep) -> Tensors:
        """Update the review side, if there is one, and then the rating side."""
        config = self.config
        device = self.product_weight.device
        self._codes = None
        optimizers.set_learning_rates(config, self.optimizers, self.global_step)

        user_code, item_code = self.encode_batch(step)
        error = self.predictor(user_code, item_code) - to_device(step.target, device)
        losses = {"prediction": error.dot(error) / step.batch.global_size}  # Equation 13.

        # Equations 5 and 6 are sums over reviews, so any sample estimates them without bias.
        f = self._of_sample(user_code, step)
        g = self._of_sample(item_code, step)
        rating = to_device(unit_ratings(step.sample.reviews), device)
        to_all_reviews = self.n_reviews / step.sample.global_size
        user_sum = network.rating_reconstruction(f, step.by_item.gather(self.user_decoder), rating)
        item_sum = network.rating_reconstruction(g, step.by_user.gather(self.item_decoder), rating)
        losses["user_reconstruction"] = user_sum * (to_all_reviews / self.inputs.user.n_rated)
        losses["item_reconstruction"] = item_sum * (to_all_reviews / self.inputs.item.n_rated)

        loss = config.lambda3 * (losses["user_reconstruction"] + losses["item_reconstruction"])
        loss = loss + config.lambda5 * losses["prediction"]
        loss = loss + self.review_step(step.sample, f, g, losses)
        self.optimizer_step(loss, *self.rating_optimizers)  # Equations 16 and 17.
        self._update_average()
        return losses

    def review_step(self, sample: Batch, f: Tensor, g: Tensor, losses: Tensors) -> Tensor | float:
        """Update whatever comes before the rating side, and add its losses to `losses`.

        `f` and `g` are the sample's codes: (n, width). Returns what the rating side's loss gains.
        """
        return 0.0

    def encode_batch(self, step: TrainingStep) -> tuple[Code, Code]:
        """Return the code of each review's user and of its item, in training."""
        reviews = step.batch.reviews
        by_user = reviews.by_user
        by_item = reviews.by_item
        return (
            self._encode_reviews(self.predictor.user_encoder, by_user, by_item, step.user_inputs),
            self._encode_reviews(self.predictor.item_encoder, by_item, by_user, step.item_inputs),
        )

    def _encode_reviews(
        self, encoder: RatingEncoder, owner: Lookup, partner: Lookup, inputs: SideInputs
    ) -> Code:
        table = encoder.table.weight
        inputs = inputs.to(table.device)
        products = owner.gather(self._vector_products(encoder))
        if inputs.own_entry is not None:
            products = torch.addcmul(products, -inputs.own_entry, partner.gather(table))
        code: Code = encoder(products, inputs)
        return code

    def _vector_products(self, encoder: RatingEncoder) -> Tensor:
        """Multiply all of one side's rating vectors by its encoder's table."""
        if encoder.side == "user":
            return self.inputs.user.vectors @ encoder.table.weight
        own_users_part = self.inputs.item.vectors @ encoder.table.weight
        return self.data.group.all_reduce_with_grad(own_users_part)

    def _of_sample(self, code: Code, step: TrainingStep) -> Tensor:
        if step.sample is step.batch:
            return network.join(code)
        rows = to_device(step.sample.rows, code[0].device)
        return network.join([part.index_select(0, rows) for part in code])

    @torch.no_grad()
    def _update_average(self) -> None:
        if self.average is None:
            return
        window = min(1 + (self.global_step + 1) / 4, self.config.averaged_steps)
        pairs = zip(self.average.parameters(), self.predictor.parameters(), strict=True)
        for average, latest in pairs:
            average.lerp_(latest, 1 / window)

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Take the steps, and then weigh the product on the validation rows."""
        losses = super().train_epoch(epoch)
        if self.config.product and self.data.has_valid_rows():
            self._fit_product_weight()
        return losses

    def _fit_product_weight(self) -> None:
        """On sparse data the tables soon fit noise. Validation says how far to trust them."""
        scorer = AutoencoderScorer(self.config, self.export())
        valid = self.data.valid
        device = self.product_weight.device
        columns = (to_device(column, device) for column in (valid.user, valid.item, valid.rating))
        products = []
        residuals = []
        for users, items, rating in zip(
            *(each.split(_VALID_BLOCK) for each in columns), strict=True
        ):
            codes = scorer.codes(users, items)
            wanted = (rating - scorer.offsets(users, items)) / scorer.weights["unit"]
            residuals.append(wanted - network.head_output(self.config, scorer.head, *codes))
            products.append(network.centred_product(*codes))
        inputs = torch.cat(products)[:, None]
        fit = ridge(inputs, torch.cat(residuals), [0.0], _PRODUCT_WEIGHT_PENALTY, self.data.group)
        self.product_weight = fit[0].clamp(0, 1)

    def set_extra_state(self, state: Tensor) -> None:
        """Also forget the codes of the weights that are being replaced."""
        super().set_extra_state(state)
        self._codes = None

    def export(self) -> Weights:
        """Return every user's and item's code, the head, and the user encoder for new users."""
        if self._codes is None:
            self._codes = self._encode_everyone()
        return self._codes | Weights(shared={"trust": self.product_weight})

    @torch.no_grad()
    def _encode_everyone(self) -> Weights:
        predictor = self.predictor if self.average is None else self.average
        device = self.product_weight.device

        def codes(encoder: RatingEncoder, inputs: SideInputs) -> Tensor:
            return network.join(encoder(self._vector_products(encoder), inputs.to(device)))

        user_encoder = predictor.user_encoder
        dense = predictor.head_weights() | {"user.bias": user_encoder.bias}
        if user_encoder.profile is not None:
            dense["user.profile"] = user_encoder.profile
        weights = Weights(
            by_user={"user_code": codes(user_encoder, self.inputs.user.for_scoring)},
            by_item={
                "item_code": codes(predictor.item_encoder, self.inputs.item.for_scoring),
                "user.encoder": user_encoder.table.weight.detach(),
            },
            shared={name: parameter.detach() for name, parameter in dense.items()},
        )
        return weights | self.inputs.constants.to(device)

    @classmethod
    def footprint(cls, config: C) -> Footprint:
        """Count the tables with their gradients, Adam's state and the best copy, and profiles."""
        row = 4 * (9 * config.hidden + 8 * config.width + 60)
        return Footprint(review=330, user=row, item=row)

    @classmethod
    def streamed_footprint(cls, config: C, reviews: int) -> Footprint:
        """Count the tables, and one step's activations."""
        resident = cls.footprint(config)
        steps = max(config.steps_in_epoch(reviews), 1)
        activations = 4 * (8 * config.width + 100)
        words = 0.0
        if not config.side_rows:  # Every loss then sees the whole batch.
            activations *= 3
            words = 2 * resident.word
        return Footprint(
            review=activations / steps,
            word=words / steps,
            user=1.1 * resident.user,
            item=1.1 * resident.item,
        )
