"""A fitted model in use. Validation, `evaluate`, `predict` and `recommend` all go through it."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

import torch
from numpy.typing import NDArray
from torch import Tensor

from raytrain.data.shard import Shard
from raytrain.io.weights import Tensors, Weights

if TYPE_CHECKING:
    import numpy as np
    from tensorly.cp_tensor import CPTensor

C = TypeVar("C")

# Pairs to score at once. On a CPU, so that the work stays in the processor's cache.
_CPU_PAIRS = 1 << 14
_CPU_GRID = 1 << 15
_GPU_PAIRS = 1 << 20


class Scorer(ABC, Generic[C]):
    """Scores pairs of users and items from a model's exported weights, without its data.

    A model needs a Scorer of its own only if it exports something other than its state dict.
    """

    def __init__(self, config: C, weights: Weights) -> None:
        self.config = config
        self.weights = weights

    @abstractmethod
    def score(self, users: Tensor, items: Tensor) -> Tensor:
        """Return the scores of pairs, (n,), (n,) -> (n,), or of a grid, (a, 1), (1, b) -> (a, b).

        `users` and `items` are rows of the tables, where -1 is an unknown id. Ratings are not
        yet clipped to the scale.
        """

    def fold_in(self, reviews: Shard) -> Tensors | None:
        """Return `weights.by_user` for the authors of `reviews`, with all else held fixed.

        Optional: None means that the model can't describe new users.
        """
        return None

    @property
    def _on_gpu(self) -> bool:
        return any(tensor.is_cuda for tensor in self.weights.values())

    @torch.no_grad()
    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """Score any number of pairs, a block at a time: (n,), (n,) -> (n,), where `users` is."""
        size = _GPU_PAIRS if self._on_gpu else _CPU_PAIRS
        blocks = zip(users.split(size), items.split(size), strict=True)
        return torch.cat([self.score(*block).to(users.device) for block in blocks])

    @torch.no_grad()
    def score_grid(self, users: Tensor, items: Tensor) -> Tensor:
        """Score every item for every user, a block of items at a time: (a,), (b,) -> (a, b)."""
        pairs = _GPU_PAIRS if self._on_gpu else _CPU_GRID
        blocks = items.split(max(1, pairs // max(len(users), 1)))
        scores = [self.score(users[:, None], block[None]) for block in blocks]
        return torch.cat(scores, 1).to(users.device)

    def predict_ratings(self, users: Tensor, items: Tensor, scale: tuple[float, float]) -> Tensor:
        """Return `score_pairs` clipped to the scale. An infinite score becomes NaN."""
        scores = self.score_pairs(users, items)
        return torch.where(scores.isfinite(), scores.clamp(*scale), torch.nan)


class AspectScores(NamedTuple):
    """The parts of n predictions, over the k aspects of the target domain."""

    concern: Tensor  # (n, k)
    share: Tensor  # (n, k + 1), with the overall rating's last. Each row adds up to 1.
    rating: Tensor  # (n, k + 1)


@runtime_checkable
class AspectScorer(Protocol):
    """A Scorer whose predictions are weighted means of aspect ratings. `explain` needs one."""

    def score_aspects(self, users: Tensor, items: Tensor) -> AspectScores:
        """Return the parts of the scores of these pairs."""

    def cp_tensors(
        self, item_domain: "NDArray[np.integer]", aspect_domain: "NDArray[np.integer]"
    ) -> "dict[str, list[CPTensor]]":
        """Return each factorised tensor, by name, for each domain."""
