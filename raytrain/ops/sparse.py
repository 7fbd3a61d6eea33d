"""Sparse x dense, and dense x dense at stored positions.

torch's own backward pass of `embedding_bag` is about a hundred times slower than its forward pass, so each backward
pass here is a forward pass over a stored transpose.

A product is computed where its dense operand is. A matrix on the host streams to that GPU, a block at a time.
"""

import warnings
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from raytrain.errors import RaytrainError

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")

# Longer rows are summed in pieces: one running float32 sum of a million terms loses its last digits, and would
# keep one thread busy while the others wait.
_PIECE = 8192
STREAMED_ENTRIES = 1 << 24


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """To a GPU, without waiting for the work that is queued there."""
    return tensor.to(device, non_blocking=device.type == "cuda")


class Pattern:
    """Which positions of a matrix are stored, in compressed rows. `short_rows` saves asking a GPU for their lengths."""

    def __init__(
        self, offsets: Tensor, columns: Tensor, width: int, *, short_rows: bool = False
    ) -> None:
        if len(columns) >= 2**31:
            raise RaytrainError(
                "a worker's share has over 2 billion entries in one matrix; train on more --workers"
            )
        self.offsets, self.columns, self.short_rows = offsets.int(), columns.int(), short_rows
        self.height, self.width = len(offsets) - 1, width

    @cached_property
    def transposed(self) -> tuple["Pattern", Tensor]:
        """The transposed pattern, and for each of its entries that entry's place in this one."""
        if self.columns.is_cuda:
            columns, order = self.columns.sort(stable=True)
            offsets = torch.searchsorted(
                columns, torch.arange(self.width + 1, dtype=torch.int32, device=order.device)
            )
            rows = torch.searchsorted(self.offsets, order.int(), right=True) - 1
            return Pattern(offsets, rows, self.height), order.int()
        from scipy.sparse import csr_array  # A counting sort, which torch lacks.

        places = torch.arange(len(self.columns), dtype=torch.int32)
        parts = tuple(part.numpy() for part in (places, self.columns, self.offsets))
        flipped = csr_array(parts, shape=(self.height, self.width)).tocsc()
        offsets, columns, order = map(
            torch.from_numpy, (flipped.indptr, flipped.indices, flipped.data)
        )
        return Pattern(offsets, columns, self.height), order

    @cached_property
    def _pieces(self) -> tuple[Tensor, "Pattern"] | None:
        """Finer offsets, and the pattern that adds their pieces up again; None when every row is short."""
        lengths = self.offsets.diff()
        if (
            self.short_rows
            or not self.height
            or self.width <= _PIECE
            or int(lengths.max()) <= _PIECE
        ):
            return None
        counts = (lengths + _PIECE - 1) // _PIECE
        first = offsets_of(counts)
        owner = torch.repeat_interleave(counts.long())
        piece = torch.arange(len(owner), device=owner.device)
        starts = self.offsets[owner] + (piece - first[owner]) * _PIECE
        return torch.cat([starts.int(), self.offsets[-1:]]), Pattern(first, piece, len(owner))

    def multiply(self, values: Tensor | None, dense: Tensor) -> Tensor:
        if not len(self.columns) or not dense.shape[1]:
            return dense.new_zeros(self.height, dense.shape[1])
        offsets, join = self._pieces or (self.offsets, None)
        weights = None if values is None else values.detach().to(dense.dtype).contiguous()
        product = _bags if dense.is_cuda == offsets.is_cuda else _streamed_bags
        sums = product(offsets, self.columns, weights, dense.detach().contiguous())
        return sums if join is None else join.multiply(None, sums)


def _bags(offsets: Tensor, columns: Tensor, weights: Tensor | None, dense: Tensor) -> Tensor:
    return torch.embedding_bag(dense, columns, offsets, False, 0, False, weights, True)[0]


def _streamed_bags(
    offsets: Tensor, columns: Tensor, weights: Tensor | None, dense: Tensor
) -> Tensor:
    sums, device = dense.new_zeros(len(offsets) - 1, dense.shape[1]), dense.device
    marks = torch.tensor(
        [*range(0, len(columns), STREAMED_ENTRIES), len(columns)], dtype=torch.int32
    )
    for first, last in pairwise(torch.searchsorted(offsets, marks).unique().tolist()):
        entries = slice(int(offsets[first]), int(offsets[last]))
        own = (
            sent(offsets[first : last + 1] - entries.start, device),
            sent(columns[entries], device),
        )
        sums[first:last] = _bags(
            *own, None if weights is None else sent(weights[entries], device), dense
        )
    return sums


class Sparse:
    """A sparse matrix. Without `values`, every stored entry is 1."""

    def __init__(self, pattern: Pattern, values: Tensor | None = None) -> None:
        self.pattern, self.values = pattern, values

    @classmethod
    def of(
        cls, rows: Tensor, columns: Tensor, shape: tuple[int, int], values: Tensor | None = None
    ) -> "Sparse":
        """From entries whose `rows` are in order."""
        return cls(
            Pattern(offsets_of(torch.bincount(rows, minlength=shape[0])), columns, shape[1]), values
        )

    @property
    def stored(self) -> Tensor:
        return (
            torch.ones_like(self.pattern.columns, dtype=torch.float32)
            if self.values is None
            else self.values
        )

    def holding(self, values: Tensor | None) -> "Sparse":
        """Other values at the same positions."""
        return Sparse(self.pattern, values)

    @cached_property
    def T(self) -> "Sparse":
        pattern, order = self.pattern.transposed
        return Sparse(
            pattern,
            None
            if self.values is None
            else self.values.index_select(0, sent(order, self.values.device)),
        )

    def rows(self, start: int, stop: int) -> "Sparse":
        """A block of rows, which shares this matrix's memory."""
        offsets = self.pattern.offsets[start : stop + 1]
        entries = slice(int(offsets[0]), int(offsets[-1]))
        pattern = Pattern(
            offsets - entries.start, self.pattern.columns[entries], self.pattern.width
        )
        return Sparse(pattern, None if self.values is None else self.values[entries])

    def __matmul__(self, dense: Tensor) -> Tensor:
        if dense.requires_grad:
            return _Product.apply(self, dense)
        return self.pattern.multiply(self.values, dense)

    def sample(self, left: Tensor, right: Tensor) -> Tensor:
        """`left @ right.T` at the stored positions only."""
        return _Sample.apply(self, left, right)


class Lookup:
    """A row of a table for each entry of `index`, and the reverse: sums by row."""

    def __init__(self, index: Tensor, size: int) -> None:
        self.index, self.size = index, size

    @cached_property
    def _members(self) -> Pattern:
        offsets = torch.arange(len(self.index) + 1, device=self.index.device)
        return Pattern(offsets, self.index, self.size).transposed[0]

    @cached_property
    def counts(self) -> Tensor:
        return self._members.offsets.diff().float()

    def __call__(self, table: Tensor) -> Tensor:
        if table.requires_grad:
            return _Gather.apply(self, table)
        return table.index_select(0, sent(self.index, table.device))

    def sum(self, values: Tensor, weights: Tensor | None = None) -> Tensor:
        if values.ndim == 1:
            return self.sum(values[:, None], weights)[:, 0]
        members = self._members
        return members.multiply(
            None if weights is None else weights.index_select(0, members.columns), values
        )


def offsets_of(lengths: Tensor) -> Tensor:
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Sparse, dense: Tensor) -> Tensor:
        ctx.matrix = matrix
        return matrix.pattern.multiply(matrix.values, dense)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, ctx.matrix.T @ gradients[0]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, lookup: Lookup, table: Tensor) -> Tensor:
        ctx.lookup = lookup
        return lookup(table.detach())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, ctx.lookup.sum(gradients[0])


class _Sample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Sparse, left: Tensor, right: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(left, right)
        pattern = matrix.pattern
        values = left.new_zeros(len(pattern.columns))
        if not len(values):
            return values
        shape = pattern.height, pattern.width
        offsets, columns = sent(pattern.offsets, left.device), sent(pattern.columns, left.device)
        stored = torch.sparse_csr_tensor(offsets, columns, values, shape, check_invariants=False)
        left, right = left.detach().contiguous(), right.detach().contiguous()
        torch.sparse.sampled_addmm(stored, left, right.T, beta=0, out=stored)
        return values

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor, Tensor]:
        left, right = ctx.saved_tensors
        errors = ctx.matrix.holding(gradients[0])
        return None, errors @ right.detach(), errors.T @ left.detach()
