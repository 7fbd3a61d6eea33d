"""Tables with a row for each user or each item.

A model declares such a table without saying how many rows it has. The trainer gives each worker
its own rows, keeps gradients by user off the network, and files checkpoints by bucket.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn

from raytrain.models.seeding import keyed_uniform_init
from raytrain.ops.keys import Keys

Side = Literal["user", "item"]


class Table(nn.Module, ABC):
    """A module whose own parameters and buffers have a row for each user, or for each item.

    The last row is blank: it stands for an unknown id. Tensors of child modules are not rows.
    """

    def __init__(self, side: Side) -> None:
        super().__init__()
        self.side = side

    @abstractmethod
    def allocate(self, keys: Keys, seed: int, name: str) -> None:
        """Make a row for each key. `name` is the table's name within its model."""


class Embedding(Table):
    """A vector for each user or each item.

    Args:
        side: Whose rows these are.
        width: The length of a vector.
        std: The standard deviation of the initial values. The blank row starts at zero.
        trainable: Whether `weight` is a parameter. If not, it is a buffer that the model fills.
        stream: The stream of random initial values. By default, the table's name.
    """

    weight: Tensor  # (rows, width)

    def __init__(
        self,
        side: Side,
        width: int,
        *,
        std: float = 0.1,
        trainable: bool = True,
        stream: str | None = None,
    ) -> None:
        super().__init__(side)
        self.width = width
        self.std = std
        self.stream = stream
        blank = torch.zeros(1, width)
        self.weight = nn.Parameter(blank) if trainable else nn.Buffer(blank)

    def allocate(self, keys: Keys, seed: int, name: str) -> None:
        """Draw each row from its key, so that it is the same on whichever worker it lies."""
        if self.std:
            rows = keyed_uniform_init(keys, self.width, self.std, seed, self.stream or name)
            rows[-1] = 0
        else:
            rows = torch.zeros(len(keys), self.width)
        self.weight.data = rows

    def forward(self, rows: Tensor) -> Tensor:
        """Look up vectors: (...) -> (..., width). Row -1 is that of an unknown id."""
        return nn.functional.embedding(rows % len(self.weight), self.weight)

    def sparse_rows(self, rows: Tensor) -> Tensor:
        """Like `forward` for sorted, distinct `rows`, with a sparse gradient as for SparseAdam."""
        return _SparseRows.apply(self.weight, rows)

    def extra_repr(self) -> str:
        """Describe the table when its model is printed."""
        return f"side={self.side}, width={self.width}"


class UserEmbedding(Embedding):
    """A vector for each user. It takes Embedding's options."""

    def __init__(self, width: int, **options: Any) -> None:
        super().__init__("user", width, **options)


class ItemEmbedding(Embedding):
    """A vector for each item. It takes Embedding's options."""

    def __init__(self, width: int, **options: Any) -> None:
        super().__init__("item", width, **options)


class _SparseRows(torch.autograd.Function):
    """The gradient is marked as coalesced. That of `embedding(sparse=True)` has to be sorted."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        ctx.shape = table.shape
        return table.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (rows,) = ctx.saved_tensors
        return sparse_gradient(rows, gradients[0], ctx.shape), None


def sparse_gradient(rows: Tensor, values: Tensor, shape: torch.Size) -> Tensor:
    """Return a sparse gradient of this `shape`, with `values` in sorted, distinct `rows`."""
    return torch.sparse_coo_tensor(
        rows[None], values.contiguous(), shape, check_invariants=False, is_coalesced=True
    )


def named_tables(model: nn.Module) -> Iterator[tuple[str, Table]]:
    """Yield each table within `model`, with its name."""
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, Table):
            yield name, module
