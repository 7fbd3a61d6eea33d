"""One of the workers of a job: its buckets, and what it must do in step with the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from raytrain.data.dataset import PreparedData
from raytrain.distributed.group import ProcessGroup
from raytrain.io.manifest import Checksums
from raytrain.io.paths import StoragePath, storage_errors
from raytrain.io.weights import SHARED_FILE, Weights, bucket_file, write_weights


@dataclass(frozen=True)
class Worker:
    """This process's place in a job. Its methods are collectives.

    A worker that fails just raises. Ray Train then ends the others, wherever they are waiting.
    """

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

    def from_leader(self, number: int) -> int:
        """Return the leader's `number` on every worker."""
        return self.group.sum_int(number if self.is_leader else 0, self.device)

    def gather_checksums(self, own: Mapping[str, int], names: Sequence[str]) -> Checksums:
        """Return the checksum of each of these files, each of which one worker has in `own`."""
        known = torch.tensor([own.get(name, 0) for name in names], device=self.device)
        return dict(zip(names, self.group.all_reduce(known).tolist(), strict=True))

    def write_weights(self, folder: StoragePath, weights: Weights) -> Checksums:
        """Store every worker's weights, and return the checksums once all files are written."""
        with storage_errors(f"write {folder}"):
            own = write_weights(folder, weights, self.bucket_sizes, with_shared=self.is_leader)
        names = [SHARED_FILE, *map(bucket_file, range(len(self.data.buckets)))]
        return self.gather_checksums(own, names)
