"""Mini-batches that are the same for any number of workers."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from raytrain.data.keys import Keys, draw
from raytrain.models.base import ModelConfig
from raytrain.distributed.group import ProcessGroup
from raytrain.models.common.parameters import generator
from raytrain.data.shard import Shard
from raytrain.ops import Lookup, Sparse, sent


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
    size: float  # Over all workers.

    def sample(self, most: int | None, turn: int, group: ProcessGroup) -> "Sample":
        """All of it or, if it has more than `most` reviews, a part. The parts take turns."""
        parts, reviews = min(math.ceil(self.size / most), 1 << 10) if most else 1, self.reviews
        if parts == 1:
            return Sample(self, None, reviews.by_user, None, reviews.by_item)
        rows = np.flatnonzero(self.keys % np.uint64(parts) == turn % parts)
        places = torch.from_numpy(rows).to(reviews.device)
        part = Batch(reviews.select(rows), places, self.keys[rows], self.size / parts)
        users, user = part.reviews.user.unique_consecutive(return_inverse=True)
        reached = torch.zeros(reviews.catalogue.n_items, device=reviews.device).index_fill_(
            0, part.reviews.item.long(), 1
        )
        items = group.sum(reached).nonzero()[:, 0]
        item = torch.searchsorted(items, part.reviews.item.long())
        return Sample(part, users.long(), Lookup(user, len(users)), items, Lookup(item, len(items)))

    @cached_property
    def words(self) -> Sparse:
        return self.reviews.words()

    @cached_property
    def bits(self) -> Tensor:
        """Sixteen random bits for each review."""
        return sent(
            torch.from_numpy((self.keys >> np.uint64(48)).astype(np.int32)), self.rows.device
        )


@dataclass(frozen=True)
class Sample:
    """A batch or a part of one, and the rows that it reaches in tables by user and by item. None: count all in."""

    batch: Batch  # For a part, `rows` are places in the whole batch.
    users: Tensor | None
    by_user: Lookup  # Into those rows.
    items: Tensor | None  # Reached by any worker.
    by_item: Lookup


def batches(shard: Shard, config: BatchedConfig, group: ProcessGroup, seed: int) -> list[Batch]:
    """A review's batch follows from its key. The batches stay fixed, so that their transposes are built once."""
    count = config.steps(group.count(len(shard), shard.device))

    def deal() -> list[Batch]:
        number = (draw(shard.keys, seed, "batch") % np.uint64(count)).astype(
            np.min_scalar_type(count)
        )
        own = torch.from_numpy(np.bincount(number, minlength=count))
        sizes = group.sum(own.to(shard.device, copy=True)).tolist()
        parts = np.split(number.argsort(kind="stable"), own.cumsum(0)[:-1].tolist())
        return [
            Batch(
                shard.select(rows), torch.from_numpy(rows).to(shard.device), shard.keys[rows], size
            )
            for rows, size in zip(parts, sizes, strict=True)
            if size
        ]

    return shard.remember("batches", (seed, count), deal)


def shuffled(count: int, seed: int, epoch: int) -> list[int]:
    order: list[int] = torch.randperm(count, generator=generator(seed, f"order/{epoch}")).tolist()
    return order
