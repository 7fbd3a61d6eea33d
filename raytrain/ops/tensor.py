"""A sparse users x items x layers tensor, and its contractions with factor tables.

Entries that share an item and a layer form a fibre. The tensor is stored as a fibres x users
matrix. So a product of an item's row and a layer's row is formed once for each fibre, and the
work for each entry is one step of a sparse product.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from raytrain.ops.sparse import Lookup, SparseMatrix

ITEM_BLOCK = 1 << 12
_FIBRE_TABLE = 1 << 24  # The most numbers in a table with a row for each fibre.


@dataclass(frozen=True)
class FibreBlock:
    """The fibres of some consecutive items."""

    items: slice
    fibres: slice
    item: Lookup  # Each fibre's item, counted from the block's first.
    layer: Lookup


class TensorPattern:
    """Which positions of a tensor of shape (users, items, layers) are stored.

    Attributes:
        matrix: Fibres x users, with an entry for each stored position.
        item: Each fibre's item.
        layer: Each fibre's layer.
    """

    def __init__(
        self, user: Tensor, item: Tensor, layer: Tensor, shape: tuple[int, int, int]
    ) -> None:
        self.shape = shape
        n_users, n_items, n_layers = shape
        keys, order = (item.long() * n_layers + layer).sort(stable=True)
        keys, fibre = keys.unique_consecutive(return_inverse=True)
        self._order = order.int()
        del order
        sorted_users = user.index_select(0, self._order)
        self.matrix = SparseMatrix.from_coo(fibre, sorted_users, (len(keys), n_users))
        self.item = Lookup((keys // n_layers).int(), n_items)
        self.layer = Lookup((keys % n_layers).int(), n_layers)

    def with_values(self, values: Tensor) -> SparseMatrix:
        """Return fibres x users with these `values`, given in the order of construction."""
        return self.matrix.with_values(values.index_select(0, self._order))

    @cached_property
    def blocks(self) -> list[FibreBlock]:
        """The fibres in blocks, whose ranges of items are the same on every worker."""
        _, n_items, n_layers = self.shape
        item_edges = [*range(0, n_items, ITEM_BLOCK), n_items]
        fibre_edges = torch.searchsorted(
            self.item.index, torch.tensor(item_edges).to(self.item.index)
        ).tolist()
        blocks = []
        for (first, last), edges in zip(pairwise(item_edges), pairwise(fibre_edges), strict=True):
            fibres = slice(*edges)
            item = Lookup(self.item.index[fibres] - first, last - first)
            layer = Lookup(self.layer.index[fibres], n_layers)
            blocks.append(FibreBlock(slice(first, last), fibres, item, layer))
        return blocks

    def khatri_rao(self, items: Tensor, layers: Tensor) -> Tensor:
        """Multiply each fibre's item row by its layer row: (fibres, k)."""
        return self.item.gather(items) * self.layer.gather(layers)

    def user_mttkrp(self, values: SparseMatrix, items: Tensor, layers: Tensor) -> Tensor:
        """Sum value * item row * layer row over each user's entries: (users, k).

        This is the matricised tensor times Khatri-Rao product, done a few columns at a time.
        """
        is_streaming = items.is_cuda != self._order.is_cuda  # It is then short of room, not time.
        multiple = 1 if is_streaming else 8
        columns_that_fit = _FIBRE_TABLE // max(values.pattern.height, 1)
        width = max(multiple, columns_that_fit // multiple * multiple)
        parts = []
        for item_part, layer_part in zip(
            items.split(width, 1), layers.split(width, 1), strict=True
        ):
            products = self.item.gather(item_part.contiguous())
            products.mul_(self.layer.gather(layer_part.contiguous()))
            parts.append(values.T @ products)
            del products
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
