"""CPU workers on one machine. They sum through shared memory, several times faster than through gloo's sockets."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from raytrain.distributed.group import ProcessGroup

SHARED_MEMORY = Path("/dev/shm")
_BOARD_BYTES = 1 << 23  # Small, as a container has only 64 MB for all its jobs.

Link = tuple[IO[Any], IO[Any]]  # To hear from a worker, and to tell it.


class Neighbours(ProcessGroup):
    """Each worker puts its numbers in its row of the board, and adds up its share of the columns in the last row."""

    def __init__(self, rank: int, board: Tensor, links: list[Link]) -> None:
        self.rank, self.board, self.links = rank, board, links
        self.size = self.local_size = len(board) - 1

    def sum(self, tensor: Tensor) -> Tensor:
        tensor, board = tensor.detach().contiguous(), self.board.view(tensor.dtype)
        for part in tensor.view(-1).split(board.shape[1]):
            share = self.share(len(part))
            board[self.rank, : len(part)] = part
            self.meet()
            torch.sum(board[:-1, share], 0, dtype=tensor.dtype, out=board[-1, share])
            self.meet()
            part.copy_(board[-1, : len(part)])
        return tensor

    def meet(self) -> None:
        """Wait for all the others. The first worker is linked to each of them."""
        if self.rank:
            self.links[0][1].write(b".")
        if not all(hearing.read(1) for hearing, _ in self.links):
            raise ConnectionError("another worker has ended")
        if not self.rank:
            for _, telling in self.links:
                telling.write(b".")


@contextmanager
def gathered(
    rank: int, size: int, memory: Path, broadcast: Callable[[Path | None], Path]
) -> Iterator[Neighbours]:
    """`broadcast` gives every worker the first one's argument. Once all have met, nothing is left to clean up."""
    folder = broadcast(None if rank else _meeting_place(memory, size))
    row = _BOARD_BYTES // (size + 1) // 64 * 64
    board = torch.from_file(
        str(folder / "board"), shared=True, size=_BOARD_BYTES, dtype=torch.uint8
    )
    with ExitStack() as stack:
        links = []
        for other in [rank] if rank else range(1, size):
            up, down = (
                stack.enter_context((folder / f"{way}-{other}").open(mode, buffering=0))
                for way, mode in zip(
                    ("up", "down"), ("wb", "rb") if rank else ("rb", "wb"), strict=True
                )
            )
            links.append((down, up) if rank else (up, down))
        group = Neighbours(rank, board[: row * (size + 1)].view(size + 1, row), links)
        group.meet()
        if not rank:
            shutil.rmtree(folder)
        yield group


def _meeting_place(memory: Path, size: int) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="raytrain-", dir=memory))
    (folder / "board").write_bytes(
        bytes(_BOARD_BYTES)
    )  # Written out: a full disk is then an error, not a crash later.
    for other in range(1, size):
        os.mkfifo(folder / f"up-{other}")
        os.mkfifo(folder / f"down-{other}")
    return folder
