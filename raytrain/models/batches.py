"""Mini-batches that are the same for any number of workers."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import PositiveInt
from torch import Tensor

from raytrain.keys import Keys, draw
from raytrain.models.base import ModelConfig
from raytrain.models.group import Group
from raytrain.models.parameters import generator
from raytrain.models.shard import Shard
from raytrain.sparse import Lookup, Sparse, sent


class BatchedConfig(ModelConfig):
    batch_size: PositiveInt = 2048
    # Every step encodes whole rating vectors, so more steps an epoch would make a large epoch quadratic.
    max_steps: PositiveInt | None = 16

    def steps(self, reviews: int) -> int:
        """In an epoch."""
        count = math.ceil(reviews / self.batch_size)
        return min(count, self.max_steps or count)


@dataclass(frozen=True, eq=False)
class Batch:
    reviews: Shard  # This worker's part.
    rows: Tensor  # Their places in the worker's shard.
    keys: Keys
    users: NDArray[np.int32]  # `reviews.user`, on the host.
    size: float  # Over all workers.

    def sample(self, most: int | None, turn: int) -> "Batch":
        """Itself or, if it has more than `most` reviews, a part whose `rows` are places in it. The parts take turns."""
        parts = min(math.ceil(self.size / most), 1 << 10) if most else 1
        if parts == 1:
            return self
        # On the host: a GPU need not be waited for.
        rows = np.flatnonzero(self.keys % np.uint64(parts) == turn % parts)
        places = sent(torch.from_numpy(rows), self.rows.device)
        return Batch(self.reviews.select(rows), places, self.keys[rows], self.users[rows], self.size / parts)

    def authors(self) -> tuple[Tensor, Lookup]:
        """Its distinct users, and which of them wrote each review."""
        users, index = map(torch.from_numpy, np.unique(self.users, return_inverse=True))
        return users.long(), Lookup(index, len(users))

    @cached_property
    def words(self) -> Sparse:
        return self.reviews.words()

    @cached_property
    def bits(self) -> Tensor:
        """Sixteen random bits for each review."""
        return sent(torch.from_numpy((self.keys >> np.uint64(48)).astype(np.int32)), self.rows.device)


def batches(shard: Shard, config: BatchedConfig, group: Group, seed: int) -> list[Batch]:
    """A review's batch follows from its key. The batches stay fixed, so that their transposes are built once."""
    count = config.steps(group.count(len(shard), shard.device))

    def deal() -> list[Batch]:
        number = (draw(shard.keys, seed, "batch") % np.uint64(count)).astype(np.min_scalar_type(count))
        own = torch.from_numpy(np.bincount(number, minlength=count))
        sizes = group.sum(own.to(shard.device, copy=True)).tolist()
        parts = np.split(number.argsort(kind="stable"), own.cumsum(0)[:-1].tolist())
        users = shard.user.cpu().numpy()
        return [
            Batch(shard.select(rows), torch.from_numpy(rows).to(shard.device), shard.keys[rows], users[rows], size)
            for rows, size in zip(parts, sizes, strict=True)
            if size
        ]

    return shard.remember("batches", (seed, count), deal)


def shuffled(count: int, seed: int, epoch: int) -> list[int]:
    order: list[int] = torch.randperm(count, generator=generator(seed, f"order/{epoch}")).tolist()
    return order
