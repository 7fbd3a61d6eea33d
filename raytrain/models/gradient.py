"""Models that are trained by mini-batch gradient descent."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.optim import Optimizer

from raytrain.data.shard import DataInfo, Shard
from raytrain.errors import RaytrainError
from raytrain.io.weights import Tensors
from raytrain.models.base import Model, ModelConfig
from raytrain.models.batches import make_batches
from raytrain.models.seeding import generator, seeded


class GradientConfig(ModelConfig):
    """The settings of mini-batch training."""

    batch_size: PositiveInt = 1024  # Over all workers together.
    # A step updates whole tables, so batches grow rather than let an epoch's cost be quadratic.
    max_steps: PositiveInt | None = 128
    learning_rate: PositiveFloat = 0.01

    def steps_in_epoch(self, reviews: int) -> int:
        """Return the number of batches that so many training reviews make."""
        steps = math.ceil(reviews / self.batch_size)
        return min(steps, self.max_steps or steps)


C = TypeVar("C", bound=GradientConfig)


class GradientModel(Model[C]):
    """A model whose epoch is a loop over mini-batches. A subclass defines `loss` and `forward`.

    For several optimisers that take turns, override `training_step` instead of `loss`.

    Attributes:
        global_step: The number of batches so far, over all epochs.
    """

    Config: ClassVar[type[ModelConfig]] = GradientConfig

    def __init__(self, config: C, info: DataInfo) -> None:
        super().__init__(config, info)
        self.global_step = 0

    def configure_optimizers(self) -> Optimizer | list[Optimizer]:
        """Return Adam, over all parameters."""
        return torch.optim.Adam(self.parameters(), lr=self.config.learning_rate, fused=True)

    def loss(self, batch: Shard) -> Tensor:
        """Return the mean loss over this worker's reviews in a batch, of which it may have none."""
        raise RaytrainError(f"{type(self).__name__} needs `loss` or `training_step`")

    def epoch_batches(self) -> Sequence[Any]:
        """Return what `training_step` is called with in one epoch: by default, Batch objects."""
        reviews = self.data.group.sum_int(len(self.data.train), self.data.train.device)
        return make_batches(self.data, self.config.steps_in_epoch(reviews))

    def training_step(self, batch: Any) -> Tensors:
        """Update the parameters on one batch, and return this worker's share of each loss."""
        # Weighted so, the workers' losses add up to the mean over the whole batch.
        loss = self.loss(batch.reviews).mean() * (len(batch.reviews) / batch.global_size)
        self.optimizer_step(loss, *self.optimizers)
        return {"loss": loss if len(batch.reviews) else torch.zeros_like(loss)}

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Take a step on each batch, in a random order. Return each loss's mean over the steps."""
        data = self.data
        batches = self.epoch_batches()
        order = torch.randperm(len(batches), generator=generator(data.seed, f"order/{epoch}"))
        history = []
        with seeded(data.seed, f"epoch/{epoch}/{data.group.rank}", data.train.device):
            for index in order.tolist():
                losses = self.training_step(batches[index])
                history.append(torch.stack([loss.detach() for loss in losses.values()]))
                self.global_step += 1
        means = data.group.all_reduce(torch.stack(history).mean(0))
        return dict(zip(losses, means.tolist(), strict=True))

    def get_extra_state(self) -> Tensor:
        """Put `global_step` in the state dict. A buffer would make the host wait for a GPU."""
        return torch.tensor(self.global_step)

    def set_extra_state(self, state: Tensor) -> None:
        """Take `global_step` from a state dict."""
        self.global_step = int(state)
