"""Named tensors that know how they are spread over workers, and their files.

Users' rows are filed by bucket, so any number of workers can read what any other number wrote.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import safetensors.torch
import torch
from torch import Tensor

from raytrain.io.layout import bucket_name
from raytrain.io.paths import StoragePath

Tensors = dict[str, Tensor]
SHARED_FILE = "shared.safetensors"


@dataclass(frozen=True, eq=False)
class Weights(Mapping[str, Tensor]):
    """A state dict in three groups. It reads as one mapping, and `a | b` merges two.

    Attributes:
        by_user: Tensors with a row for each of this worker's users, and a blank last row.
        by_item: Tensors with a row for each item, and a blank last row.
        shared: Tensors that are the same on every worker.
    """

    by_user: Tensors = field(default_factory=dict)
    by_item: Tensors = field(default_factory=dict)
    shared: Tensors = field(default_factory=dict)

    def __getitem__(self, name: str) -> Tensor:
        for group in (self.by_user, self.by_item):
            if name in group:
                return group[name]
        return self.shared[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_user | self.by_item | self.shared)

    def __len__(self) -> int:
        return len(self.by_user) + len(self.by_item) + len(self.shared)

    def __or__(self, other: "Weights") -> "Weights":
        return Weights(
            self.by_user | other.by_user, self.by_item | other.by_item, self.shared | other.shared
        )

    def clone(self) -> "Weights":
        """Return a copy that shares no memory with these tensors."""
        return self._change(lambda group: {name: t.detach().clone() for name, t in group.items()})

    def to(self, device: torch.device) -> "Weights":
        """Return the tensors on `device`."""
        return self._change(lambda group: {name: t.to(device) for name, t in group.items()})

    def with_prefix(self, prefix: str) -> "Weights":
        """Return the same tensors, with `prefix/` before each name."""
        return self._change(lambda group: {f"{prefix}/{name}": t for name, t in group.items()})

    def subset(self, prefix: str) -> "Weights":
        """Return the tensors whose names start with `prefix/`, without that start."""
        start = f"{prefix}/"

        def pick(group: Tensors) -> Tensors:
            return {name[len(start) :]: t for name, t in group.items() if name.startswith(start)}

        return self._change(pick)

    def _change(self, change: Callable[[Tensors], Tensors]) -> "Weights":
        return Weights(change(self.by_user), change(self.by_item), change(self.shared))


def bucket_file(bucket: int) -> str:
    """Return the name of the file that holds the rows of a bucket's users."""
    return f"{bucket_name(bucket)}.safetensors"


def write_weights(
    folder: StoragePath, weights: Weights, bucket_sizes: Mapping[int, int], *, with_shared: bool
) -> dict[str, int]:
    """Write one worker's files, and return each one's checksum.

    Args:
        folder: Where all workers write.
        weights: This worker's tensors.
        bucket_sizes: The number of users in each of the worker's buckets, in the rows' order.
        with_shared: Whether this worker also writes what all workers have in common.
    """
    files: dict[str, Tensors] = {}
    start = 0
    for bucket, size in bucket_sizes.items():
        rows = slice(start, start + size)
        files[bucket_file(bucket)] = {name: table[rows] for name, table in weights.by_user.items()}
        start += size
    if with_shared:
        files[SHARED_FILE] = {
            **{f"blank/{name}": table[-1:] for name, table in weights.by_user.items()},
            **{f"items/{name}": table for name, table in weights.by_item.items()},
            **{f"shared/{name}": tensor for name, tensor in weights.shared.items()},
        }
    checksums = {}
    for file, tensors in files.items():
        copies = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
        checksums[file] = (folder / file).write_bytes(safetensors.torch.save(copies))
    return checksums


def read_weights(read_file: Callable[[str], bytes], buckets: Sequence[int]) -> Weights:
    """Read the rows of these buckets' users, and everything that is not by user.

    `read_file` returns the checked content of a file that `write_weights` wrote, by its name.
    """
    common = Weights(shared=safetensors.torch.load(read_file(SHARED_FILE)))
    blank_rows = common.subset("blank").shared
    parts = [safetensors.torch.load(read_file(bucket_file(bucket))) for bucket in buckets]
    by_user = {
        name: torch.cat([part[name] for part in [*parts, blank_rows]]) for name in blank_rows
    }
    return Weights(by_user, common.subset("items").shared, common.subset("shared").shared)
