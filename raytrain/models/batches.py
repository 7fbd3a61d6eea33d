"""Mini-batches that are the same for any number of workers."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from raytrain.data.shard import Shard
from raytrain.models.training_data import TrainingData
from raytrain.ops.keys import Keys, draw
from raytrain.ops.sparse import SparseMatrix

_MOST_PARTS = 1 << 10


@dataclass(frozen=True, eq=False)
class Batch:
    """This worker's part of a mini-batch."""

    reviews: Shard
    rows: Tensor  # Their indices in what the batch was taken from.
    keys: Keys  # Their keys.
    global_size: float  # The number of reviews on all workers together.

    @cached_property
    def words(self) -> SparseMatrix:
        """The reviews' bags of words, as reviews x words. It is built once."""
        return self.reviews.words()

    def subsample(self, most: int | None, turn: int) -> "Batch":
        """Return the batch itself or, if it has over `most` reviews, one of its parts in turn."""
        parts = min(math.ceil(self.global_size / most), _MOST_PARTS) if most else 1
        if parts == 1:
            return self
        rows = np.flatnonzero(self.keys % np.uint64(parts) == turn % parts)
        return _take(self.reviews, self.keys, rows, self.global_size / parts)


def make_batches(data: TrainingData, count: int) -> list[Batch]:
    """Deal the training reviews into `count` batches, and leave out any that is empty everywhere.

    A review's batch follows from its key. The batches are the same in every epoch, so their sparse
    transposes are built once.
    """
    train = data.train

    def deal() -> list[Batch]:
        batch_of_review = draw(train.keys, data.seed, "batch") % np.uint64(count)
        batch_of_review = batch_of_review.astype(np.min_scalar_type(count))
        sizes = np.bincount(batch_of_review, minlength=count)
        global_sizes = data.group.all_reduce(torch.tensor(sizes, device=train.device)).tolist()
        parts = np.split(batch_of_review.argsort(kind="stable"), sizes.cumsum()[:-1])
        return [
            _take(train, train.keys, rows, global_size)
            for rows, global_size in zip(parts, global_sizes, strict=True)
            if global_size
        ]

    return train.cached("batches", (data.seed, count), deal)


def _take(reviews: Shard, keys: Keys, rows: np.ndarray, global_size: float) -> Batch:
    indices = torch.from_numpy(rows).to(reviews.device)
    return Batch(reviews.select(rows), indices, keys[rows], global_size)
