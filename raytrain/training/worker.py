"""One of the workers of a job: its buckets, and what it must do in step with the others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from raytrain.data.dataset import PreparedData
from raytrain.distributed.group import ProcessGroup
from raytrain.errors import DamagedError, RaytrainError, StorageError
from raytrain.io.manifest import Checksums
from raytrain.io.paths import StoragePath, storage_errors
from raytrain.io.weights import SHARED_FILE, Weights, bucket_file, write_weights

T = TypeVar("T")

_MESSAGE_BYTES = 1000
_ERRORS = (DamagedError, StorageError, RaytrainError)  # The most specific first.


@dataclass(frozen=True)
class Worker:
    """This process's place in a job. Its methods are collectives."""

    data: PreparedData
    group: ProcessGroup
    device: torch.device

    @property
    def is_leader(self) -> bool:
        """Whether this worker writes what all workers have in common."""
        return self.group.rank == 0

    @property
    def buckets(self) -> list[int]:
        """This worker's buckets of users."""
        return self.data.assign_buckets(self.group.size)[self.group.rank]

    @property
    def bucket_sizes(self) -> dict[int, int]:
        """The number of users in each of this worker's buckets."""
        sizes = self.data.buckets
        return {bucket: sizes[bucket]["users"] for bucket in self.buckets}

    def any(self, flag: bool) -> bool:
        """Return whether any worker's `flag` is set."""
        return self.group.sum_int(int(flag), self.device) > 0

    def run_together(self, doing: str, action: Callable[[], T]) -> T:
        """Run `action` on every worker. If one is refused, all raise its error, so none waits.

        A failure of storage is reported as "cannot `doing`: the reason".
        """
        # A row for each worker: the kind of its error, counted from 1, and then its message.
        errors = torch.zeros(self.group.size, 1 + _MESSAGE_BYTES, dtype=torch.uint8)
        try:
            with storage_errors(doing):
                result = action()
        except RaytrainError as error:
            kind = next(n for n, each in enumerate(_ERRORS, 1) if isinstance(error, each))
            row = [kind, *str(error).encode()[:_MESSAGE_BYTES]]
            errors[self.group.rank, : len(row)] = torch.tensor(row)
        for found in self.group.all_reduce(errors.to(self.device)).cpu().numpy():
            if found[0]:
                message = found[1:].tobytes().rstrip(b"\0").decode(errors="ignore")
                raise _ERRORS[found[0] - 1](message)
        return result

    def run_on_leader(self, doing: str, action: Callable[[], T]) -> T | None:
        """Like `run_together`, but the other workers only wait, and get None."""
        return self.run_together(doing, lambda: action() if self.is_leader else None)

    def gather_checksums(self, own: Mapping[str, int], names: Sequence[str]) -> Checksums:
        """Return the checksum of each of these files, each of which one worker has in `own`."""
        known = torch.tensor([own.get(name, 0) for name in names], device=self.device)
        return dict(zip(names, self.group.all_reduce(known).tolist(), strict=True))

    def write_weights(self, folder: StoragePath, weights: Weights) -> Checksums:
        """Store every worker's weights, and return the checksums of all the files."""
        own = self.run_together(
            f"write {folder}",
            lambda: write_weights(folder, weights, self.bucket_sizes, with_shared=self.is_leader),
        )
        names = [SHARED_FILE, *map(bucket_file, range(len(self.data.buckets)))]
        return self.gather_checksums(own, names)
