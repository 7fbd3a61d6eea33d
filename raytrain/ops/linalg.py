"""Many small symmetric systems at once.

A symmetric (k, k) matrix is *packed* into a row of k * (k + 1) / 2 numbers: its upper triangle.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor


class Triangle(NamedTuple):
    """The indices that pack and unpack a symmetric matrix."""

    rows: Tensor  # The row of each packed number.
    columns: Tensor  # Its column.
    packed_index: Tensor  # (k, k): where each entry of the matrix is in the packed row.


@cache
def triangle(size: int, device: torch.device) -> Triangle:
    """Return the indices for matrices of shape (size, size)."""
    rows, columns = torch.triu_indices(size, size, device=device)
    packed_index = torch.empty(size, size, dtype=torch.long, device=device)
    packed_index[rows, columns] = torch.arange(len(rows), device=device)
    packed_index[columns, rows] = torch.arange(len(rows), device=device)
    return Triangle(rows, columns, packed_index)


def pack(matrices: Tensor) -> Tensor:
    """Pack symmetric matrices: (..., k, k) -> (..., packed)."""
    rows, columns, _ = triangle(matrices.shape[-1], matrices.device)
    return matrices[..., rows, columns]


def unpack(packed: Tensor, size: int) -> Tensor:
    """Unpack symmetric matrices: (..., packed) -> (..., size, size)."""
    return packed[..., triangle(size, packed.device).packed_index]


def transposed(matrix: Tensor) -> Tensor:
    """Return `matrix.T.contiguous()`.

    A shuffle of channels is the same thing, and on a CPU torch vectorises only that.
    """
    if matrix.is_cuda or not matrix.numel():
        return matrix.T.contiguous()
    pixel = matrix.reshape(1, 1, 1, -1).permute(0, 3, 1, 2)
    return torch.channel_shuffle(pixel, len(matrix)).view(matrix.shape[::-1])


def packed_outer(vectors: Tensor) -> Tensor:
    """Return each row's outer product with itself: (n, k) -> (n, packed)."""
    rows, columns, _ = triangle(vectors.shape[1], vectors.device)
    by_column = transposed(vectors)
    products = by_column.index_select(0, rows).mul_(by_column.index_select(0, columns))
    return transposed(products)


def gauss_jordan_(systems: Tensor, *, invert: bool) -> None:
    """Solve n positive definite systems in place. `systems` has the shape (k, k + 1, n).

    The last column becomes the solution and, with `invert`, the rest becomes the inverse. With the
    systems along the fastest axis every operation is a long vector one, which is several times
    quicker than a LAPACK call for each.
    """
    for pivot in range(len(systems)):
        column = systems[:, pivot : pivot + 1]
        if invert:
            column = column.clone()
            systems[:, pivot] = 0
            systems[pivot, pivot] = 1
            rest = systems
        else:
            rest = systems[:, pivot + 1 :]
        pivot_row = rest[pivot] / column[pivot]
        rest.addcmul_(column, pivot_row, value=-1)
        rest[pivot] = pivot_row


def dot(users: Tensor, items: Tensor) -> Tensor:
    """Return the dot products of pairs of rows, or of a grid of them.

    The shapes are (n, k), (n, k) -> (n,), or (a, 1, k), (1, b, k) -> (a, b).
    """
    if users.ndim == 2:
        # A product with ones is several times quicker than a sum along short rows.
        return (users * items) @ users.new_ones(users.shape[1])
    return users[:, 0] @ items[0].T
