"""One of the workers of a job: its buckets, and what it must do in step with the others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from raytrain.data.dataset import Data
from raytrain.errors import RaytrainError
from raytrain.models.base import Weights
from raytrain.distributed.group import ProcessGroup
from raytrain.io.paths import StoragePath, StorageError
from raytrain.io.weights import SHARED, bucket_file, write_weights

T = TypeVar("T")
_MESSAGE_BYTES = 500


class Connected(ProcessGroup):
    """The workers of torch.distributed's default group: gloo on CPUs, NCCL on GPUs."""

    def __init__(self, device: torch.device, local_size: int = 1) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.device, self.local_size = device, local_size

    def sum(self, tensor: Tensor) -> Tensor:
        total = tensor.to(self.device).contiguous()  # NCCL sums nothing that is on the host.
        dist.all_reduce(total)
        return total.to(tensor.device)


@dataclass(frozen=True)
class Worker:
    data: Data
    group: ProcessGroup
    device: torch.device

    @property
    def leads(self) -> bool:
        return self.group.rank == 0

    @property
    def buckets(self) -> list[int]:
        return self.data.assign(self.group.size)[self.group.rank]

    @property
    def users(self) -> dict[int, int]:
        """How many users each of its buckets has."""
        return {bucket: self.data.buckets[bucket]["users"] for bucket in self.buckets}

    def anyone(self, flag: bool) -> bool:
        return self.group.count(int(flag), self.device) > 0

    def together(self, doing: str, action: Callable[[], T]) -> T:
        """Do something that storage can refuse. If it fails anywhere it fails everywhere, so nobody waits."""
        messages = torch.zeros(self.group.size, _MESSAGE_BYTES, dtype=torch.uint8)
        try:
            result = action()
        except (OSError, RaytrainError) as error:
            text = f"cannot {doing}: {error}".encode()[:_MESSAGE_BYTES]
            messages[self.group.rank, : len(text)] = torch.tensor(list(text))
        for message in self.group.sum(messages.to(self.device)).cpu().numpy():
            if message.any():
                raise StorageError(message.tobytes().rstrip(b"\0").decode(errors="ignore"))
        return result

    def write(self, folder: StoragePath, weights: Weights) -> dict[str, int]:
        """Store every worker's weights. Returns the checksums of all the files."""
        own = self.together(
            f"write {folder}", lambda: write_weights(folder, weights, self.users, shared=self.leads)
        )
        names = [SHARED, *map(bucket_file, range(len(self.data.buckets)))]
        checksums = self.group.sum(
            torch.tensor([own.get(name, 0) for name in names], device=self.device)
        )
        return dict(zip(names, checksums.tolist(), strict=True))
