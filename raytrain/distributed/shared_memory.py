"""CPU workers on one machine, which sum through shared memory instead of gloo's sockets."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from raytrain.distributed.group import ProcessGroup, WorkerLostError

SHARED_MEMORY = Path("/dev/shm")
_BUFFER_BYTES = 1 << 23  # Small, as a container has only 64 MB for all its jobs.


@dataclass(frozen=True)
class _Pipes:
    """The two named pipes between rank 0 and one other worker."""

    incoming: IO[Any]
    outgoing: IO[Any]


class SharedMemoryGroup(ProcessGroup):
    """Each worker writes its row of a shared buffer, then adds up its share of the columns.

    The buffer has a row of bytes for each worker, and a last row for the sums.
    """

    def __init__(self, rank: int, buffer: Tensor, pipes: list[_Pipes]) -> None:
        self.rank = rank
        self.size = self.local_size = len(buffer) - 1
        self.buffer = buffer
        self.pipes = pipes

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum through the buffer, as many numbers at a time as fit in a row."""
        tensor = tensor.detach().contiguous()
        buffer = self.buffer.view(tensor.dtype)
        for part in tensor.view(-1).split(buffer.shape[1]):
            own = self.own_slice(len(part))
            buffer[self.rank, : len(part)] = part
            self.barrier()
            torch.sum(buffer[:-1, own], 0, dtype=tensor.dtype, out=buffer[-1, own])
            self.barrier()
            part.copy_(buffer[-1, : len(part)])
        return tensor

    def barrier(self) -> None:
        """Wait for all the other workers. Rank 0 hears from each, and then answers each."""
        try:
            if self.rank != 0:
                self.pipes[0].outgoing.write(b".")
            if not all(pipes.incoming.read(1) for pipes in self.pipes):
                raise BrokenPipeError
            if self.rank == 0:
                for pipes in self.pipes:
                    pipes.outgoing.write(b".")
        except BrokenPipeError:
            raise WorkerLostError("another worker has ended") from None

    def close(self) -> None:
        """Close the pipes."""
        for pipes in self.pipes:
            pipes.incoming.close()
            pipes.outgoing.close()


def join_shared_memory(
    rank: int, size: int, mount: Path, broadcast: Callable[[Path | None], Path]
) -> SharedMemoryGroup:
    """Join the group. Its files under `mount` are removed as soon as all workers have them open.

    `broadcast` gives every worker the argument that rank 0 passed.
    """
    folder = broadcast(_create_files(mount, size) if rank == 0 else None)
    memory = torch.from_file(
        str(folder / "buffer"), shared=True, size=_BUFFER_BYTES, dtype=torch.uint8
    )
    row_bytes = _BUFFER_BYTES // (size + 1) // 64 * 64
    buffer = memory[: row_bytes * (size + 1)].view(size + 1, row_bytes)

    def open_pipe(name: str, mode: str) -> IO[Any]:
        return (folder / name).open(mode, buffering=0)

    # Opening a pipe waits for its other end, so both sides open "up" first.
    if rank == 0:
        pipes = [
            _Pipes(open_pipe(f"up-{other}", "rb"), open_pipe(f"down-{other}", "wb"))
            for other in range(1, size)
        ]
    else:
        outgoing = open_pipe(f"up-{rank}", "wb")
        pipes = [_Pipes(open_pipe(f"down-{rank}", "rb"), outgoing)]
    group = SharedMemoryGroup(rank, buffer, pipes)
    group.barrier()
    if rank == 0:
        shutil.rmtree(folder)
    return group


def _create_files(mount: Path, size: int) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="raytrain-", dir=mount))
    # Written out, so that a full disk is an error now and not a crash later.
    (folder / "buffer").write_bytes(bytes(_BUFFER_BYTES))
    for other in range(1, size):
        os.mkfifo(folder / f"up-{other}")
        os.mkfifo(folder / f"down-{other}")
    return folder
