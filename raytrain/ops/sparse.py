"""Sparse x dense products (SpMM), and dense x dense products at stored positions (SDDMM).

torch's own backward pass of `embedding_bag` is about a hundred times slower than its forward
pass, so each backward pass here is a forward pass over a stored transpose.

A product is computed where its dense operand is. A matrix on the host streams to that GPU, a
block at a time.
"""

import warnings
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from raytrain.errors import RaytrainError, argument

# Longer rows are summed in segments. One running float32 sum of a million terms loses its last
# digits, and keeps one thread busy while the others wait.
_SEGMENT = 8192
STREAMED_ENTRIES = 1 << 24


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Move `tensor` to `device`, without waiting for the work that is queued on a GPU."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def offsets_of(lengths: Tensor) -> Tensor:
    """Return where each of n rows with these lengths starts, and where the last ends: (n + 1,)."""
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


class SparsityPattern:
    """Which positions of a (height, width) matrix are stored, in compressed sparse rows.

    Args:
        offsets: Where each row's entries start, and where the last row's end: (height + 1,).
        columns: The column of each entry: (entries,).
        width: The number of columns.
        short_rows: A promise that no row needs segments, which saves asking a GPU.
    """

    def __init__(
        self, offsets: Tensor, columns: Tensor, width: int, *, short_rows: bool = False
    ) -> None:
        if len(columns) >= 2**31:
            raise RaytrainError(
                "a worker's share has over 2 billion entries in one matrix; "
                f"train on more {argument('workers')}"
            )
        self.offsets = offsets.int()
        self.columns = columns.int()
        self.height = len(offsets) - 1
        self.width = width
        self.short_rows = short_rows

    @property
    def row_lengths(self) -> Tensor:
        """The number of entries in each row: (height,)."""
        return self.offsets.diff()

    @cached_property
    def transposed(self) -> tuple["SparsityPattern", Tensor]:
        """The transposed pattern, and for each of its entries that entry's index in this one."""
        if self.columns.is_cuda:
            columns, order = self.columns.sort(stable=True)
            every_column = torch.arange(self.width + 1, dtype=torch.int32, device=order.device)
            offsets = torch.searchsorted(columns, every_column)
            rows = torch.searchsorted(self.offsets, order.int(), right=True) - 1
            return SparsityPattern(offsets, rows, self.height), order.int()
        from scipy.sparse import csr_array  # For its counting sort, which torch lacks.

        indices = torch.arange(len(self.columns), dtype=torch.int32)
        arrays = (indices.numpy(), self.columns.numpy(), self.offsets.numpy())
        by_column = csr_array(arrays, shape=(self.height, self.width)).tocsc()
        offsets = torch.from_numpy(by_column.indptr)
        rows = torch.from_numpy(by_column.indices)
        return SparsityPattern(offsets, rows, self.height), torch.from_numpy(by_column.data)

    @cached_property
    def _segments(self) -> tuple[Tensor, "SparsityPattern"] | None:
        """Finer offsets, and the pattern that adds their segments up. None if no row is long."""
        if self.short_rows or not self.height or self.width <= _SEGMENT:
            return None
        lengths = self.row_lengths
        if int(lengths.max()) <= _SEGMENT:
            return None
        segments_in_row = (lengths + _SEGMENT - 1) // _SEGMENT
        first_segment = offsets_of(segments_in_row)
        row = torch.repeat_interleave(segments_in_row.long())
        segment = torch.arange(len(row), device=row.device)
        starts = self.offsets[row] + (segment - first_segment[row]) * _SEGMENT
        offsets = torch.cat([starts.int(), self.offsets[-1:]])
        return offsets, SparsityPattern(first_segment, segment, len(row))

    def spmm(self, values: Tensor | None, dense: Tensor) -> Tensor:
        """Multiply the matrix with these `values` (None: ones) by (width, k), without gradients."""
        if not len(self.columns) or not dense.shape[1]:
            return dense.new_zeros(self.height, dense.shape[1])
        offsets, join = self._segments or (self.offsets, None)
        if values is not None:
            values = values.detach().to(dense.dtype).contiguous()
        multiply = _embedding_bag if dense.is_cuda == offsets.is_cuda else _streamed_embedding_bag
        sums = multiply(offsets, self.columns, values, dense.detach().contiguous())
        return sums if join is None else join.spmm(None, sums)


def _embedding_bag(
    offsets: Tensor, columns: Tensor, values: Tensor | None, dense: Tensor
) -> Tensor:
    return torch.embedding_bag(
        dense, columns, offsets, per_sample_weights=values, include_last_offset=True
    )[0]


def _streamed_embedding_bag(
    offsets: Tensor, columns: Tensor, values: Tensor | None, dense: Tensor
) -> Tensor:
    """Send the rows of a matrix on the host to the GPU of `dense`, a block at a time."""
    device = dense.device
    sums = dense.new_zeros(len(offsets) - 1, dense.shape[1])
    block_starts = [*range(0, len(columns), STREAMED_ENTRIES), len(columns)]
    first_rows = torch.searchsorted(offsets, torch.tensor(block_starts, dtype=torch.int32))
    for first, last in pairwise(first_rows.unique().tolist()):
        entries = slice(int(offsets[first]), int(offsets[last]))
        sums[first:last] = _embedding_bag(
            to_device(offsets[first : last + 1] - entries.start, device),
            to_device(columns[entries], device),
            None if values is None else to_device(values[entries], device),
            dense,
        )
    return sums


class SparseMatrix:
    """A sparse matrix. Without `values`, every stored entry is 1.

    `matrix @ dense` and `sddmm` have gradients for their dense operands.
    """

    def __init__(self, pattern: SparsityPattern, values: Tensor | None = None) -> None:
        self.pattern = pattern
        self.values = values

    @classmethod
    def from_coo(
        cls, rows: Tensor, columns: Tensor, shape: tuple[int, int], values: Tensor | None = None
    ) -> "SparseMatrix":
        """Build a matrix from its entries, which must be in order of row."""
        height, width = shape
        offsets = offsets_of(torch.bincount(rows, minlength=height))
        return cls(SparsityPattern(offsets, columns, width), values)

    @property
    def values_or_ones(self) -> Tensor:
        """The value of each stored entry: (entries,)."""
        if self.values is None:
            return torch.ones_like(self.pattern.columns, dtype=torch.float32)
        return self.values

    def with_values(self, values: Tensor | None) -> "SparseMatrix":
        """Return a matrix with other values at the same positions."""
        return SparseMatrix(self.pattern, values)

    @cached_property
    def T(self) -> "SparseMatrix":
        """The transpose, which is built once."""
        pattern, order = self.pattern.transposed
        if self.values is None:
            return SparseMatrix(pattern)
        order = to_device(order, self.values.device)
        return SparseMatrix(pattern, self.values.index_select(0, order))

    def rows(self, start: int, stop: int) -> "SparseMatrix":
        """Return a block of rows, which shares this matrix's memory."""
        offsets = self.pattern.offsets[start : stop + 1]
        entries = slice(int(offsets[0]), int(offsets[-1]))
        columns = self.pattern.columns[entries]
        pattern = SparsityPattern(offsets - entries.start, columns, self.pattern.width)
        return SparseMatrix(pattern, None if self.values is None else self.values[entries])

    def __matmul__(self, dense: Tensor) -> Tensor:
        if dense.requires_grad:
            return _Spmm.apply(self, dense)
        return self.pattern.spmm(self.values, dense)

    def sddmm(self, left: Tensor, right: Tensor) -> Tensor:
        """Return `left @ right.T` where entries are stored: (height, k), (width, k) -> (n,)."""
        return _Sddmm.apply(self, left, right)


class Lookup:
    """An index into the rows of a table, for gathering rows and for summing into them.

    Args:
        index: A row of the table for each of n entries, such as each review's user: (n,).
        size: The number of rows in the table.
    """

    def __init__(self, index: Tensor, size: int) -> None:
        self.index = index
        self.size = size

    @cached_property
    def _members(self) -> SparsityPattern:
        """Rows x entries: which entries point to each row."""
        offsets = torch.arange(len(self.index) + 1, device=self.index.device)
        return SparsityPattern(offsets, self.index, self.size).transposed[0]

    @cached_property
    def counts(self) -> Tensor:
        """How many entries point to each row, as floats: (size,)."""
        return self._members.row_lengths.float()

    def gather(self, table: Tensor) -> Tensor:
        """Return each entry's row of `table`: (size, ...) -> (n, ...). It has a gradient."""
        if table.requires_grad:
            return _Gather.apply(self, table)
        return table.index_select(0, to_device(self.index, table.device))

    def sum(self, values: Tensor, weights: Tensor | None = None) -> Tensor:
        """Add up the entries' `values` by row: (n,) -> (size,), or (n, k) -> (size, k)."""
        if values.ndim == 1:
            return self.sum(values[:, None], weights)[:, 0]
        members = self._members
        if weights is not None:
            weights = weights.index_select(0, members.columns)
        return members.spmm(weights, values)


class _Spmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, dense: Tensor) -> Tensor:
        ctx.matrix = matrix
        return matrix.pattern.spmm(matrix.values, dense)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, ctx.matrix.T @ gradients[0]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, lookup: Lookup, table: Tensor) -> Tensor:
        ctx.lookup = lookup
        return lookup.gather(table.detach())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, ctx.lookup.sum(gradients[0])


class _Sddmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, left: Tensor, right: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(left, right)
        pattern = matrix.pattern
        values = left.new_zeros(len(pattern.columns))
        if not len(values):
            return values
        _spend_csr_warning()
        result = torch.sparse_csr_tensor(
            to_device(pattern.offsets, left.device),
            to_device(pattern.columns, left.device),
            values,
            (pattern.height, pattern.width),
            check_invariants=False,
        )
        left = left.detach().contiguous()
        right = right.detach().contiguous()
        torch.sparse.sampled_addmm(result, left, right.T, beta=0, out=result)
        return values

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor, Tensor]:
        left, right = ctx.saved_tensors
        errors = ctx.matrix.with_values(gradients[0])
        return None, errors @ right.detach(), errors.T @ left.detach()


@cache
def _spend_csr_warning() -> None:
    """torch warns, once in a process, that its CSR tensors are in beta. Let that pass unseen."""
    with warnings.catch_warnings(action="ignore"):
        torch.zeros(1, 1).to_sparse_csr()
