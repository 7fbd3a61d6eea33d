"""What every model provides. The training loop, the commands and the contract tests know nothing else of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from typing import Annotated, Any, ClassVar, Generic, TypeVar

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from raytrain.distributed.group import ProcessGroup
from raytrain.data.shard import TARGET, Shard
from raytrain.config import Settings

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Weights:
    """Named tensors. Those in `users` have a row for each of the worker's users; `shared` is the same everywhere."""

    users: Tensors = field(default_factory=dict)
    shared: Tensors = field(default_factory=dict)

    def __getitem__(self, name: str) -> Tensor:
        return self.users[name] if name in self.users else self.shared[name]

    def __or__(self, other: "Weights") -> "Weights":
        return Weights(self.users | other.users, self.shared | other.shared)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Weights":
        return Weights(
            *({name: change(t) for name, t in part.items()} for part in (self.users, self.shared))
        )

    def copy(self) -> "Weights":
        return self.map(lambda tensor: tensor.detach().clone())

    def to(self, device: torch.device) -> "Weights":
        return self.map(lambda tensor: tensor.to(device))

    def under(self, prefix: str) -> "Weights":
        """The same tensors, with names that start with `prefix/`."""
        return Weights(
            *(
                {f"{prefix}/{name}": t for name, t in part.items()}
                for part in (self.users, self.shared)
            )
        )

    def part(self, prefix: str) -> "Weights":
        """The reverse of `under`."""

        def pick(tensors: Tensors) -> Tensors:
            return {
                name.partition("/")[2]: t
                for name, t in tensors.items()
                if name.startswith(f"{prefix}/")
            }

        return Weights(pick(self.users), pick(self.shared))


@dataclass(frozen=True)
class Footprint:
    """The bytes that training takes at its peak, for each of these. A word or a mention is one use in one review."""

    review: float = 0
    word: float = 0
    mention: float = 0
    user: float = 0
    item: float = 0

    def __add__(self, other: "Footprint") -> "Footprint":
        return Footprint(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


Penalty = Annotated[float, Field(ge=1e-4, le=1e9)]  # What float32 normal equations can take.
Units = Annotated[int, Field(ge=1, le=4096)]


class ModelConfig(Settings):
    epochs: PositiveInt = 100
    patience: PositiveInt | None = (
        5  # Stop after this many epochs without a better validation error.
    )
    final_epochs: NonNegativeInt = (
        3  # From the best epoch on, over the training and the validation rows.
    )


C = TypeVar("C", bound=ModelConfig)


@dataclass(frozen=True)
class Setup:
    """What a model is fitted to. `valid` is for choosing settings, and is empty once `train` includes it."""

    train: Shard
    valid: Shard
    group: ProcessGroup
    seed: int


class Model(ABC, Generic[C]):
    """One worker's part of a model in training. Every worker calls the same methods in the same order."""

    Config: ClassVar[type[ModelConfig]]
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    lists: ClassVar[tuple[str, ...]] = ()  # The shards' list columns that it reads.
    uses_auxiliary: ClassVar[bool] = True

    def __init__(self, config: C, setup: Setup) -> None:
        self.config, self.shard, self.valid = config, setup.train, setup.valid
        self.group, self.seed = setup.group, setup.seed

    @classmethod
    def lacks(cls, manifest: dict[str, Any]) -> str | None:
        """What this model needs that the DATA with this manifest doesn't have.

        A model that needs more than ratings asks this method first.
        """
        low, high = manifest["scales"][TARGET]
        if low == high:
            return (
                f"ratings that differ, but every target rating that it may read is {low:g}, "
                "so these are interactions without ratings"
            )
        return None

    @classmethod
    @abstractmethod
    def footprint(cls, config: C) -> Footprint: ...

    @classmethod
    def streamed_footprint(cls, config: C, reviews: int) -> Footprint | None:
        """What it takes of a GPU after `stream_to`, with so many reviews in all. None if it can't stream."""
        return None

    def stream_to(self, device: torch.device) -> None:
        """For a model built on the host: move its tables to a GPU, through which each epoch will pass the reviews."""
        raise NotImplementedError

    @abstractmethod
    def epoch(self, number: int) -> dict[str, float]:
        """Train for one epoch, counted from 1, and return its losses over all workers."""

    @abstractmethod
    def state(self) -> Weights:
        """All that `epoch` changes, the optimiser included."""

    @abstractmethod
    def restore(self, state: Weights) -> None:
        """Take over a `state`, which may come from a model of fewer reviews."""

    @abstractmethod
    def export(self) -> Weights:
        """What `score` and `fold_in` need."""

    @classmethod
    @abstractmethod
    def score(cls, config: C, weights: Weights, users: Tensor, items: Tensor) -> Tensor:
        """Ratings, not yet clipped. The shapes are (n) and (n) for pairs, or (a, 1) and (1, b) for a grid."""

    @classmethod
    @abstractmethod
    def fold_in(cls, config: C, weights: Weights, reviews: Shard) -> Tensors:
        """`Weights.users` for the authors of `reviews`, with everything shared held fixed."""


@torch.no_grad()
def predict(
    model: type[Model[Any]],
    config: ModelConfig,
    weights: Weights,
    users: Tensor,
    items: Tensor,
    scale: tuple[float, float],
) -> Tensor:
    """Ratings on the scale, computed in blocks that stay in the processor's cache. They end up where `users` are."""
    block = 1 << (20 if any(tensor.is_cuda for tensor in weights.shared.values()) else 14)
    blocks = zip(users.split(block), items.split(block), strict=True)
    scores = torch.cat([model.score(config, weights, *pairs).to(users.device) for pairs in blocks])
    return torch.where(scores.isfinite(), scores.clamp(*scale), torch.nan)


def dot(users: Tensor, items: Tensor) -> Tensor:
    """Of rows that `score` has looked up, in either of its shapes."""
    if users.ndim == 2:  # A product with ones is several times quicker than a sum along short rows.
        return (users * items) @ users.new_ones(users.shape[1])
    return users[:, 0] @ items[0].T


def moments(shard: Shard, group: ProcessGroup) -> tuple[Tensor, Tensor]:
    """Each domain's mean rating, and the standard deviation of all ratings about those means.

    A domain without reviews gets the mean of all, and with no reviews at all (as in a fold of tiny
    data) that is the middle of the scale.
    """
    rating = shard.rating.double()
    count, first, second = group.sum(
        shard.by_domain.sum(torch.stack([rating**0, rating, rating**2], 1))
    ).T
    reviews = count.sum()
    overall = torch.where(reviews > 0, first.sum() / reviews, sum(shard.catalogue.scale) / 2)
    mean = torch.where(count > 0, first / count, overall)
    spread = ((second - mean * first).sum() / reviews.clamp(min=1)).clamp(min=0).sqrt()
    return mean.float(), spread.clamp(min=1e-3 * shard.catalogue.span).float()
