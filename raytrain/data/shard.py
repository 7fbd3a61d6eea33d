"""What one worker holds: the reviews of its users, and the catalogue that all workers share.

Every table indexed by user or item ends with a blank row, of someone with no reviews. So index -1 stands for an
unknown id, and a model's answer for it is simply its answer for no evidence.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from raytrain.data.keys import Keys, mix
from raytrain.ops import Lookup, Sparse, sent
from raytrain.ops.sparse import Pattern

TARGET, AUXILIARY = 0, 1
WORDS = ("words",)
WORD_COUNTS = ("words", "word_counts")
ASPECTS = ("aspects", "mentions", "sentiments")
COLUMNS = ("user", "user_key", "item", "rating", "valid", "copy_of", "length", "sentiment")

T = TypeVar("T")


@dataclass(frozen=True)
class Catalogue:
    item_keys: Keys
    item_domain: Tensor
    scales: list[tuple[float, float]]  # The lowest and highest rating of each domain.
    n_words: int
    aspect_domain: Tensor
    aspect_similarity: Tensor  # aspects x aspects

    @property
    def n_items(self) -> int:
        return len(self.item_keys)

    @property
    def n_domains(self) -> int:
        return len(self.scales)

    @property
    def scale(self) -> tuple[float, float]:
        return self.scales[TARGET]

    @property
    def span(self) -> float:
        return self.scale[1] - self.scale[0] or 1.0


@dataclass(frozen=True, eq=False)
class Shard:
    """Reviews in order of user. Ratings of both domains are on the target's scale."""

    catalogue: Catalogue
    user_ids: pa.Array
    user_keys: Keys
    user: Tensor
    item: Tensor
    rating: Tensor
    valid: Tensor
    copy_of: Tensor  # The same for a user's copies of one review under several variants of a product; otherwise 0.
    length: Tensor
    sentiment: Tensor
    lists: dict[str, pa.Array]  # Of all rows read; `rows` says which are this shard's.
    rows: NDArray[np.int64]
    _remembered: dict[str, tuple[Hashable, Any]] = field(
        default_factory=dict, init=False, repr=False
    )

    @classmethod
    def of(cls, table: pa.Table, catalogue: Catalogue) -> "Shard":
        """From rows laid out as in DATA/shards."""
        device = catalogue.item_domain.device

        def column(name: str) -> Tensor:
            return torch.tensor(table[name].to_numpy(), device=device)

        keys = table["user_key"].to_numpy()
        first = np.ones(len(keys), dtype=bool)
        first[1:] = keys[1:] != keys[:-1]
        item = column("item")
        low, high = torch.tensor(catalogue.scales, device=device).T
        stretch = catalogue.span / torch.where(high > low, high - low, 1.0)
        domain = catalogue.item_domain[item]
        return cls(
            catalogue=catalogue,
            user_ids=table["user"].filter(first).combine_chunks(),
            user_keys=np.append(keys[first], np.uint64(0)),
            user=torch.from_numpy(first.cumsum(dtype=np.int32) - 1).to(device),
            item=item,
            rating=(column("rating") - low[domain]) * stretch[domain] + catalogue.scale[0],
            valid=column("valid"),
            copy_of=column("copy_of"),
            length=column("length"),
            sentiment=column("sentiment"),
            lists={name: _whole(table[name]) for name in table.column_names if name not in COLUMNS},
            rows=np.arange(len(keys)),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, chosen: Tensor | NDArray[np.int64]) -> "Shard":
        """The reviews that a mask or sorted indices pick, with all the users."""
        if isinstance(chosen, Tensor):
            chosen = (
                (chosen.nonzero()[:, 0] if chosen.dtype == torch.bool else chosen).cpu().numpy()
            )
        index = sent(torch.from_numpy(chosen), self.device)
        names = ("user", "item", "rating", "valid", "copy_of", "length", "sentiment")
        columns = {name: getattr(self, name).index_select(0, index) for name in names}
        return replace(self, rows=self.rows[chosen], **columns)

    def remember(self, what: str, key: Hashable, make: Callable[[], T]) -> T:
        """Keep the latest `what`, so that the trials of a sweep don't each build it again."""
        if what not in self._remembered or self._remembered[what][0] != key:
            self._remembered.pop(what, None)
            self._remembered[what] = key, make()
        kept: T = self._remembered[what][1]
        return kept

    @property
    def device(self) -> torch.device:
        return self.rating.device

    @property
    def n_users(self) -> int:
        return len(self.user_keys)

    @cached_property
    def domain(self) -> Tensor:
        return self.catalogue.item_domain[self.item]

    @cached_property
    def keys(self) -> Keys:
        return mix(
            self.user_keys[self.user.cpu().numpy()],
            self.catalogue.item_keys[self.item.cpu().numpy()],
        )

    @cached_property
    def by_user(self) -> Lookup:
        return Lookup(self.user, self.n_users)

    @cached_property
    def by_item(self) -> Lookup:
        return Lookup(self.item, self.catalogue.n_items)

    @cached_property
    def by_domain(self) -> Lookup:
        return Lookup(self.domain, self.catalogue.n_domains)

    @cached_property
    def matrix(self) -> Sparse:
        """Users x items, with an entry for each review in this shard's order."""
        return Sparse.of(self.user, self.item, (self.n_users, self.catalogue.n_items))

    @cached_property
    def _copies(self) -> tuple[Tensor, Lookup, Tensor]:
        """The rows that are copies, which review each is a copy of, and every row's share of its review."""
        rows = self.copy_of.nonzero()[:, 0]
        reviews, index = ((self.user[rows].long() << 32) + self.copy_of[rows]).unique(
            return_inverse=True
        )
        review = Lookup(index, len(reviews))
        return (
            rows,
            review,
            torch.ones_like(self.rating).index_copy_(0, rows, 1 / review(review.counts)),
        )

    def sum_by_author(self, terms: Tensor) -> Tensor:
        """`by_user.sum`, counting a review once however many copies it has.

        Each copy's row of `terms` is overwritten with their mean, so that subtracting it leaves all of them out.
        """
        rows, review, share = self._copies
        terms[rows] = review(review.sum(terms[rows]) / review.counts[:, None])
        return self.by_user.sum(terms, share)

    def users_table(self) -> pa.Table:
        """Each user's id, and the items that they reviewed."""
        offsets = self.matrix.pattern.offsets[:-1].long().cpu().numpy()
        return pa.table(
            {
                "user": self.user_ids,
                "items": pa.LargeListArray.from_arrays(offsets, self.item.cpu().numpy()),
            }
        )

    def user_counts(self) -> dict[str, Tensor]:
        return {
            "reviews": self.by_user.counts,
            "target_reviews": self.by_user.sum((self.domain == TARGET).float()),
        }

    def cold_users(self) -> Tensor:
        """Which users have reviews, but none in the target domain."""
        counts = self.user_counts()
        return (counts["reviews"] > 0) & (counts["target_reviews"] == 0)

    def ragged(self, name: str) -> tuple[Tensor, Tensor]:
        """A list column's offsets and values."""
        lists = self.lists[name].take(self.rows)
        values = lists.values.to_numpy()
        kind = np.float32 if values.dtype.kind == "f" else np.int32
        offsets = torch.tensor(lists.offsets.to_numpy())
        return sent(offsets, self.device), sent(torch.from_numpy(values.astype(kind)), self.device)

    def words(self, *, counted: bool = False) -> Sparse:
        """Reviews x words."""
        pattern = Pattern(*self.ragged("words"), self.catalogue.n_words, short_rows=True)
        return Sparse(pattern, self.ragged("word_counts")[1].float() if counted else None)


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.cast(pa.large_list(column.type.value_type)).combine_chunks()
