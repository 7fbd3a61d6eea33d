"""Process groups: all that a model knows of the other workers is that it can sum over them."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class WorkerLostError(Exception):
    """A collective failed because another worker has gone."""


class ProcessGroup:
    """The workers of one job. This base class is a single worker, whose sums change nothing.

    Every method that sums is a collective: all workers must call it, in the same order.
    """

    rank = 0
    size = 1
    local_size = 1  # The workers on this machine.

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Return the sum of every worker's `tensor`, which may be overwritten."""
        return tensor

    def all_reduce_many(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Return `all_reduce` of each tensor, in one exchange."""
        if self.size == 1 or not tensors:
            return list(tensors)
        joined = torch.cat([tensor.flatten() for tensor in tensors])
        sums = self.all_reduce(joined).split([tensor.numel() for tensor in tensors])
        return [
            part.view_as(tensor).to(tensor.dtype)
            for part, tensor in zip(sums, tensors, strict=True)
        ]

    def all_reduce_with_grad(self, tensor: Tensor) -> Tensor:
        """Like `all_reduce`, for a loss that is a sum over workers: gradients are summed too."""
        return tensor if self.size == 1 else _AllReduce.apply(self, tensor)

    def sum_rows(self, values: Tensor) -> Tensor:
        """Return the sum over the first axis and over workers, in double precision."""
        return self.all_reduce(values.sum(0, dtype=torch.float64))

    def sum_int(self, number: int, device: torch.device) -> int:
        """Return the sum of every worker's `number`."""
        return int(self.all_reduce(torch.tensor(number, device=device)))

    def own_slice(self, rows: int) -> slice:
        """Return this worker's part of `rows` rows of work that any worker could do."""
        return slice(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)

    def close(self) -> None:
        """Leave the group, after the last collective."""


class TorchProcessGroup(ProcessGroup):
    """The workers of torch.distributed's default group: gloo on CPUs, and NCCL on GPUs."""

    def __init__(self, device: torch.device, local_size: int = 1) -> None:
        self.rank = dist.get_rank()
        self.size = dist.get_world_size()
        self.local_size = local_size
        self.device = device

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum with torch.distributed. NCCL sums nothing on the host, so that goes by the GPU."""
        total = tensor.to(self.device).contiguous()
        try:
            dist.all_reduce(total)
        except torch.AcceleratorError:
            raise
        except RuntimeError as error:  # gloo has no kind of its own for a broken connection.
            raise WorkerLostError(str(error)) from error
        return total.to(tensor.device)

    def close(self) -> None:
        """Destroy torch.distributed's default group."""
        dist.destroy_process_group()


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, group: ProcessGroup, tensor: Tensor) -> Tensor:
        ctx.group = group
        return group.all_reduce(tensor.clone())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        gradient = gradients[0].clone(memory_format=torch.contiguous_format)
        return None, ctx.group.all_reduce(gradient)
