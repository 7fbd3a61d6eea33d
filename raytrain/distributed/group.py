"""All that a model knows of other workers: it can sum over them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class ProcessGroup:
    """One worker alone. `training` has the same for several."""

    rank = 0
    size = 1
    local_size = 1  # The workers on this machine.

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum of every worker's `tensor`, which may be overwritten."""
        return tensor

    def sum_each(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """`sum` of several tensors in one exchange."""
        if self.size == 1 or not tensors:
            return list(tensors)
        sums = self.sum(torch.cat([tensor.flatten() for tensor in tensors])).split(
            [t.numel() for t in tensors]
        )
        return [
            part.view_as(tensor).to(tensor.dtype)
            for part, tensor in zip(sums, tensors, strict=True)
        ]

    def total(self, values: Tensor) -> Tensor:
        """The sum over the first axis and over workers, in double precision."""
        return self.sum(values.sum(0, dtype=torch.float64))

    def count(self, number: int, device: torch.device) -> int:
        return int(self.sum(torch.tensor(number, device=device)))

    def differentiable_sum(self, tensor: Tensor) -> Tensor:
        """`sum`, for a loss that is itself a sum over workers: the gradient comes back the same way."""
        return tensor if self.size == 1 else _Sum.apply(self, tensor)

    def share(self, rows: int) -> slice:
        """This worker's part of `rows` rows of replicated work."""
        return slice(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, group: ProcessGroup, tensor: Tensor) -> Tensor:
        ctx.group = group
        return group.sum(tensor.clone())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, ctx.group.sum(gradients[0].clone(memory_format=torch.contiguous_format))
