"""Many small symmetric systems at once. Symmetric matrices are packed: a row holds the upper triangle."""

from functools import cache

import torch
from torch import Tensor


@cache
def triangle(size: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The row and the column of each packed place, and the packed place of each row and column."""
    rows, columns = torch.triu_indices(size, size, device=device)
    places = torch.empty(size, size, dtype=torch.long, device=device)
    places[rows, columns] = places[columns, rows] = torch.arange(len(rows), device=device)
    return rows, columns, places


def pack(matrices: Tensor) -> Tensor:
    rows, columns, _ = triangle(matrices.shape[-1], matrices.device)
    return matrices[..., rows, columns]


def unpack(packed: Tensor, size: int) -> Tensor:
    return packed[..., triangle(size, packed.device)[2]]


def transposed(matrix: Tensor) -> Tensor:
    """`matrix.T.contiguous()`. A shuffle of channels is the same thing, and on a CPU torch vectorises only that."""
    if matrix.is_cuda or not matrix.numel():
        return matrix.T.contiguous()
    pixel = matrix.reshape(1, 1, 1, -1).permute(0, 3, 1, 2)
    return torch.channel_shuffle(pixel, len(matrix)).view(matrix.shape[::-1])


def outer(vectors: Tensor) -> Tensor:
    """Each row's outer product with itself, packed."""
    rows, columns, _ = triangle(vectors.shape[1], vectors.device)
    across = transposed(vectors)
    return transposed(across.index_select(0, rows).mul_(across.index_select(0, columns)))


def eliminate(systems: Tensor, *, invert: bool) -> None:
    """Gauss-Jordan elimination in place, of positive definite systems laid out as size x (size + 1) x count.

    The last column becomes the solution and, with `invert`, the rest becomes the inverse. With the systems along
    the fastest axis every operation is a long vector one, which is several times quicker than a LAPACK call each.
    """
    for k in range(len(systems)):
        column = systems[:, k : k + 1]
        if invert:
            column, rest = column.clone(), systems
            systems[:, k] = 0
            systems[k, k] = 1
        else:
            rest = systems[:, k + 1 :]
        row = rest[k] / column[k]
        rest.addcmul_(column, row, value=-1)
        rest[k] = row
