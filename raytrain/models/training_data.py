"""What a model is fitted to, as one worker sees it."""

from dataclasses import dataclass

from torch import Tensor

from raytrain.data.shard import Shard
from raytrain.distributed.group import ProcessGroup


@dataclass(frozen=True)
class TrainingData:
    """This worker's reviews, and the sums that reach across workers.

    A worker has all the reviews of its own users. An item's reviews are spread over the workers,
    so `sum_by_item` and `mean` are collectives: every worker must call them, in the same order.

    Attributes:
        train: The reviews to fit.
        valid: Reviews for choosing settings. It is empty once `train` includes them.
        group: The workers.
        seed: The run's seed.
    """

    train: Shard
    valid: Shard
    group: ProcessGroup
    seed: int

    def sum_by_user(self, values: Tensor) -> Tensor:
        """Sum a value for each training review into a table by user: (n, ...) -> (users, ...)."""
        return self.train.by_user.sum(values)

    def sum_by_item(self, values: Tensor) -> Tensor:
        """Sum a value for each training review into a table by item: (n, ...) -> (items, ...)."""
        return self.group.all_reduce(self.train.by_item.sum(values))

    def mean(self, values: Tensor) -> Tensor:
        """Average a value for each training review over all workers: (n, ...) -> (...)."""
        count = self.group.sum_int(len(values), values.device)
        return (self.group.sum_rows(values) / max(count, 1)).float()

    def has_valid_rows(self) -> bool:
        """Return whether any worker has validation rows."""
        return self.group.sum_int(len(self.valid), self.valid.device) > 0
