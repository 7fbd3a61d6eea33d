"""A sparse users x items x layers tensor, and its contractions with factor tables.

Entries that share an item and a layer form a fibre. The tensor is stored as a fibres x users matrix, so a product
of two tables' rows is formed once a fibre, and the work for each entry is one step of a sparse product.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from raytrain.ops.sparse import Lookup, Sparse

ITEM_BLOCK = 1 << 12
_TABLE = 1 << 24  # Numbers in a table with a row for each fibre.


@dataclass(frozen=True)
class Block:
    """The fibres of some consecutive items."""

    items: slice
    fibres: slice
    item: Lookup  # Counted from the block's first item.
    layer: Lookup


class Cube:
    def __init__(
        self, user: Tensor, item: Tensor, layer: Tensor, shape: tuple[int, int, int]
    ) -> None:
        n_users, n_items, n_layers = self.shape = shape
        keys, self.order = (item.long() * n_layers + layer).sort(stable=True)
        keys, fibre = keys.unique_consecutive(return_inverse=True)
        self.order = self.order.int()
        self.matrix = Sparse.of(fibre, user.index_select(0, self.order), (len(keys), n_users))
        self.item, self.layer = (
            Lookup((keys // n_layers).int(), n_items),
            Lookup((keys % n_layers).int(), n_layers),
        )

    def holding(self, values: Tensor) -> Sparse:
        """Values given in the order of the entries at construction."""
        return self.matrix.holding(values.index_select(0, self.order))

    @cached_property
    def blocks(self) -> list[Block]:
        """The same ranges of items on every worker, whatever fibres it has."""
        _, n_items, n_layers = self.shape
        edges = [*range(0, n_items, ITEM_BLOCK), n_items]
        cuts = torch.searchsorted(self.item.index, torch.tensor(edges).to(self.item.index)).tolist()
        return [
            Block(
                slice(first, last),
                slice(start, stop),
                Lookup(self.item.index[start:stop] - first, last - first),
                Lookup(self.layer.index[start:stop], n_layers),
            )
            for first, last, start, stop in zip(edges, edges[1:], cuts, cuts[1:], strict=False)
        ]

    def fibres(self, items: Tensor, layers: Tensor) -> Tensor:
        """The product of each fibre's item row and layer row."""
        return self.item(items) * self.layer(layers)

    def for_users(self, values: Sparse, items: Tensor, layers: Tensor) -> Tensor:
        """For each user, the sum over their entries of value * item row * layer row; some columns at a time."""
        least = (
            8 if items.is_cuda == self.order.is_cuda else 1
        )  # A cube that streams is short of room, not of time.
        width = max(least, _TABLE // max(values.pattern.height, 1) // least * least)
        parts = [
            values.T @ self.item(some_items.contiguous()).mul_(self.layer(some_layers.contiguous()))
            for some_items, some_layers in zip(
                items.split(width, 1), layers.split(width, 1), strict=True
            )
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
