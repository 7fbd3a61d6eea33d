"""The contract: what every model provides. The trainer and the commands know nothing else of it."""

from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass
from typing import Annotated, Any, ClassVar, Generic, TypeVar

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer

from raytrain.config import Settings
from raytrain.data.shard import DataInfo, Shard
from raytrain.errors import RaytrainError
from raytrain.io.weights import Weights
from raytrain.models.gradient_sync import all_reduce_gradients
from raytrain.models.scorer import Scorer
from raytrain.models.state import module_weights
from raytrain.models.tasks import RATING, Task
from raytrain.models.training_data import TrainingData

Penalty = Annotated[float, Field(ge=1e-4, le=1e9)]  # What float32 normal equations can take.
Units = Annotated[int, Field(ge=1, le=4096)]


class ModelConfig(Settings):
    """The settings that every model has. A subclass adds its own, with their defaults."""

    epochs: PositiveInt = 100
    patience: PositiveInt | None = 5  # Stop after this many epochs without a better validation.
    final_epochs: NonNegativeInt = 3  # From the best epoch on, over the train and valid rows.


@dataclass(frozen=True)
class Footprint:
    """The bytes that training takes at its peak, for each of these.

    A word or a mention is one use of it in one review.
    """

    review: float = 0
    word: float = 0
    mention: float = 0
    user: float = 0
    item: float = 0

    def __add__(self, other: "Footprint") -> "Footprint":
        return Footprint(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


C = TypeVar("C", bound=ModelConfig)


class Model(nn.Module, ABC, Generic[C]):
    """One worker's part of a model. Every worker calls the same methods in the same order.

    A subclass declares its parameters in `__init__`, and defines `train_epoch` and `forward`.
    GradientModel supplies `train_epoch` from a loss. All the rest is optional.

    Whatever training changes must be in `state_dict()` or in the optimisers' state. Checkpoints,
    early stopping and the saved run are made from those.

    Attributes:
        Config: The class of the model's settings.
        presets: Named sets of settings, for `preset`.
        task: RATING or RANKING.
        columns: The list columns that the model reads, such as WORDS.
        uses_auxiliary: Whether `data.train` includes the auxiliary domain's reviews.
        scorer_class: What scores from `export()`. None: the model itself, through `forward`.
        loss_titles: The losses that a report plots apart, with their charts' titles.
        data: What the model is fitted to. It is set before `setup`, and absent in a loaded run.
        optimizers: What `configure_optimizers` returned.
    """

    Config: ClassVar[type[ModelConfig]] = ModelConfig
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    task: ClassVar[Task] = RATING
    columns: ClassVar[tuple[str, ...]] = ()
    uses_auxiliary: ClassVar[bool] = True
    scorer_class: ClassVar[type[Scorer[Any]] | None] = None
    loss_titles: ClassVar[dict[str, str]] = {}

    data: TrainingData
    optimizers: list[Optimizer]

    def __init__(self, config: C, info: DataInfo) -> None:
        """Declare the parameters. torch's global generator is seeded, the same on every worker."""
        super().__init__()
        self.config = config
        self.info = info

    def setup(self, data: TrainingData) -> None:
        """Compute whatever depends on the reviews. The tables have their rows by now.

        This runs twice, on two instances: for the train rows, and for the final epochs over the
        train and valid rows. The second is then given the state of the first one's best epoch.
        """

    def configure_optimizers(self) -> Optimizer | list[Optimizer]:
        """Return the torch optimisers, if any, once the parameters are on their device."""
        return []

    @abstractmethod
    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Train for one epoch, counted from 1. Return its losses, the same on every worker."""

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """Score pairs: (n,), (n,) -> (n,). They are rows of the tables, and -1 is an unknown id."""
        raise RaytrainError(f"{type(self).__name__} needs `forward` or a `scorer_class`")

    def optimizer_step(self, loss: Tensor, *optimizers: Optimizer) -> None:
        """Take a step down the sum of every worker's `loss`, with these optimisers' parameters.

        Other parameters get no gradient, so alternating updates need no `zero_grad`.
        """
        parameters = [
            parameter
            for optimizer in optimizers
            for group in optimizer.param_groups
            for parameter in group["params"]
            if parameter.requires_grad
        ]
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient if gradient.is_sparse else gradient.contiguous()
        del gradients
        all_reduce_gradients(self, parameters, self.data.group)
        for optimizer in optimizers:
            optimizer.step()
        for parameter in parameters:
            parameter.grad = None

    def export(self) -> Weights:
        """Return what scoring needs, which the run stores. By default, the state dict."""
        return module_weights(self)

    def fold_in(self, reviews: Shard) -> None:
        """Optional: fill the tables by user, which are zeros, for the authors of `reviews`.

        It is called on a loaded model, for users who were not in training.
        """
        raise NotImplementedError

    @classmethod
    def missing(cls, info: DataInfo) -> str | None:
        """Optional: name what the model needs that this DATA lacks, such as "review text"."""
        return None

    @classmethod
    def footprint(cls, config: C) -> Footprint | None:
        """Optional: estimate the memory of training. None leaves it to the declared tables."""
        return None

    @classmethod
    def streamed_footprint(cls, config: C, reviews: int) -> Footprint | None:
        """Optional: estimate the GPU memory when `reviews` reviews in all stay on the host.

        A model that returns one promises to work with its parameters and buffers on a GPU and
        `data` on the host. None means that it can't.
        """
        return None
