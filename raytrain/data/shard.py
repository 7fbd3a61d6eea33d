"""What one worker holds in memory: the reviews of its users, and the catalogue of items.

Every table by user or by item ends with a blank row, that of someone with no reviews. So index -1
stands for an unknown id, and a model's answer for it is simply its answer for no evidence.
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

from raytrain.data.buckets import single_arrays
from raytrain.ops.keys import Keys, mix
from raytrain.ops.sparse import Lookup, SparseMatrix, SparsityPattern, to_device

T = TypeVar("T")

TARGET = 0
AUXILIARY = 1

# The columns that every shard has, and the groups of list columns that a model may ask for.
BASE_COLUMNS = ("user", "user_key", "item", "rating", "valid", "copy_of", "length", "sentiment")
WORDS = ("words",)
WORD_COUNTS = ("words", "word_counts")
ASPECTS = ("aspects", "mentions", "sentiments")
LIST_COLUMNS = [*WORD_COUNTS, *ASPECTS]

_TENSORS = ("user", "item", "rating", "valid", "copy_of", "length", "sentiment")


@dataclass(frozen=True)
class DataInfo:
    """The few facts about DATA that a model's shape may depend on. A RUN keeps them too."""

    scales: list[tuple[float, float]]  # The lowest and the highest rating of each domain.
    n_words: int
    n_aspects: int  # Of both domains together.

    @property
    def n_domains(self) -> int:
        """1, or 2 with an auxiliary domain."""
        return len(self.scales)

    @property
    def scale(self) -> tuple[float, float]:
        """The lowest and the highest rating of the target domain."""
        return self.scales[TARGET]

    @property
    def span(self) -> float:
        """The width of the target's scale, or 1 if all its ratings are the same."""
        low, high = self.scale
        return high - low or 1.0


@dataclass(frozen=True)
class Catalogue:
    """The items and the aspects of both domains."""

    item_keys: Keys  # (items,), with 0 for the blank row.
    item_domain: Tensor  # (items,)
    aspect_domain: Tensor  # (aspects,)
    aspect_similarity: Tensor  # (aspects, aspects)

    @classmethod
    def from_tables(cls, items: pa.Table, aspects: pa.Table, device: torch.device) -> "Catalogue":
        """Build it from DATA's tables of items and of aspects."""
        item_domain = np.append(items["domain"].to_numpy(), TARGET)
        aspect_domain = aspects["domain"].to_numpy()
        similarity = torch.tensor(aspects["similarity"].to_pylist(), device=device)
        return cls(
            item_keys=np.append(items["key"].to_numpy(), np.uint64(0)),
            item_domain=torch.tensor(item_domain, dtype=torch.int32, device=device),
            aspect_domain=torch.tensor(aspect_domain, dtype=torch.int32, device=device),
            aspect_similarity=similarity.reshape(len(aspects), len(aspects)),
        )


@dataclass(frozen=True, eq=False)
class Shard:
    """Some reviews, in order of user. A batch is a Shard too.

    Attributes:
        user: Each review's row in a table by user: (n,).
        item: Its row in a table by item: (n,).
        rating: Its rating, on the target's scale whichever domain it is from: (n,).
        valid: Whether it is a validation row: (n,).
        copy_of: A number shared by a user's copies of one review, and otherwise 0: (n,).
        length: Its number of words: (n,).
        sentiment: Its tone, from -1 to 1: (n,).
        user_ids: The id of each of the worker's users, whether or not these reviews are theirs.
        user_keys: Their keys, with 0 for the blank row.
        list_columns: The list columns of all the rows that the worker has read.
        rows: Which of those rows these reviews are: (n,).
    """

    info: DataInfo
    catalogue: Catalogue
    user: Tensor
    item: Tensor
    rating: Tensor
    valid: Tensor
    copy_of: Tensor
    length: Tensor
    sentiment: Tensor
    user_ids: pa.Array
    user_keys: Keys
    list_columns: dict[str, pa.Array]
    rows: NDArray[np.int64]
    _cache: dict[str, tuple[Hashable, Any]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_table(cls, table: pa.Table, info: DataInfo, catalogue: Catalogue) -> "Shard":
        """Build it, on the catalogue's device, from rows laid out as in DATA's shards.

        List columns that are single arrays are not copied, so processes can share them.
        """
        device = catalogue.item_domain.device

        def column(name: str) -> Tensor:
            return torch.tensor(table[name].to_numpy(), device=device)

        keys = table["user_key"].to_numpy()
        starts_user = np.ones(len(keys), dtype=bool)
        starts_user[1:] = keys[1:] != keys[:-1]

        item = column("item")
        domain = catalogue.item_domain[item]
        low, high = torch.tensor(info.scales, device=device).T
        stretch = info.span / torch.where(high > low, high - low, 1.0)
        rating = (column("rating") - low[domain]) * stretch[domain] + info.scale[0]

        list_names = [name for name in table.column_names if name not in BASE_COLUMNS]
        lists = single_arrays(table.select(list_names))
        return cls(
            info=info,
            catalogue=catalogue,
            user=torch.from_numpy(starts_user.cumsum(dtype=np.int32) - 1).to(device),
            item=item,
            rating=rating,
            valid=column("valid"),
            copy_of=column("copy_of"),
            length=column("length"),
            sentiment=column("sentiment"),
            user_ids=table["user"].filter(starts_user).combine_chunks(),
            user_keys=np.append(keys[starts_user], np.uint64(0)),
            list_columns={name: _one_array(lists[name]) for name in list_names},
            rows=np.arange(len(keys)),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, chosen: Tensor | NDArray[np.int64]) -> "Shard":
        """Return the reviews that a mask or sorted indices pick. Users keep their rows."""
        if isinstance(chosen, Tensor):
            indices = chosen.nonzero()[:, 0] if chosen.dtype == torch.bool else chosen
            chosen = indices.cpu().numpy()
        index = to_device(torch.from_numpy(chosen), self.device)
        tensors = {name: getattr(self, name).index_select(0, index) for name in _TENSORS}
        return replace(self, rows=self.rows[chosen], **tensors)

    def cached(self, name: str, key: Hashable, make: Callable[[], T]) -> T:
        """Return `make()`, or the last result under `name` if its `key` was the same.

        The trials of a sweep share a shard, so they build such things only once.
        """
        if name not in self._cache or self._cache[name][0] != key:
            self._cache.pop(name, None)
            self._cache[name] = (key, make())
        result: T = self._cache[name][1]
        return result

    @property
    def device(self) -> torch.device:
        """Where the reviews' tensors are."""
        return self.rating.device

    @property
    def n_users(self) -> int:
        """The number of rows in a table by user, the blank one included."""
        return len(self.user_keys)

    @property
    def n_items(self) -> int:
        """The number of rows in a table by item, the blank one included."""
        return len(self.catalogue.item_keys)

    @cached_property
    def domain(self) -> Tensor:
        """Each review's domain, TARGET or AUXILIARY: (n,)."""
        return self.catalogue.item_domain[self.item]

    @cached_property
    def keys(self) -> Keys:
        """A key for each review, from those of its user and its item: (n,)."""
        user_keys = self.user_keys[self.user.cpu().numpy()]
        return mix(user_keys, self.catalogue.item_keys[self.item.cpu().numpy()])

    @cached_property
    def by_user(self) -> Lookup:
        """The reviews' index into tables by user."""
        return Lookup(self.user, self.n_users)

    @cached_property
    def by_item(self) -> Lookup:
        """The reviews' index into tables by item."""
        return Lookup(self.item, self.n_items)

    @cached_property
    def by_domain(self) -> Lookup:
        """The reviews' index into tables by domain."""
        return Lookup(self.domain, self.info.n_domains)

    @cached_property
    def matrix(self) -> SparseMatrix:
        """Users x items, with an entry for each review, in this shard's order."""
        return SparseMatrix.from_coo(self.user, self.item, (self.n_users, self.n_items))

    @cached_property
    def _copies(self) -> tuple[Tensor, Lookup, Tensor]:
        """The rows that are copies, the review that each copies, and every row's share of one."""
        rows = self.copy_of.nonzero()[:, 0]
        review_keys = (self.user[rows].long() << 32) + self.copy_of[rows]
        distinct, index = review_keys.unique(return_inverse=True)
        review = Lookup(index, len(distinct))
        share = torch.ones_like(self.rating).index_copy_(0, rows, 1 / review.gather(review.counts))
        return rows, review, share

    def sum_by_user_once_(self, terms: Tensor) -> Tensor:
        """Like `by_user.sum` of (n, k) terms, but a review counts once however many copies it has.

        Each copy's row of `terms` is overwritten with the mean over the copies, so that
        subtracting it from the sum leaves all of them out.
        """
        rows, review, share = self._copies
        terms[rows] = review.gather(review.sum(terms[rows]) / review.counts[:, None])
        return self.by_user.sum(terms, share)

    def users_table(self) -> pa.Table:
        """Return each user's id, and the list of the items that they reviewed."""
        offsets = self.matrix.pattern.offsets[:-1].long().cpu().numpy()
        items = pa.LargeListArray.from_arrays(offsets, self.item.cpu().numpy())
        return pa.table({"user": self.user_ids, "items": items})

    def target_counts(self) -> Tensor:
        """Return each user's number of reviews in the target domain: (users,)."""
        return self.by_user.sum((self.domain == TARGET).float())

    def user_counts(self) -> dict[str, Tensor]:
        """Return the two counts that a run keeps by user: `reviews` and `target_reviews`."""
        return {"reviews": self.by_user.counts, "target_reviews": self.target_counts()}

    def cold_users(self) -> Tensor:
        """Return which users have reviews, but none in the target domain: (users,)."""
        return (self.by_user.counts > 0) & (self.target_counts() == 0)

    def list_column(self, name: str) -> tuple[Tensor, Tensor]:
        """Return a list column as offsets (n + 1,) and flat values (entries,)."""
        if name not in self.list_columns:
            raise KeyError(f"the model's `columns` don't include {name!r}")
        lists = self.list_columns[name].take(self.rows)
        offsets = torch.tensor(lists.offsets.to_numpy())
        values = lists.values.to_numpy()
        values = values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
        return to_device(offsets, self.device), to_device(torch.from_numpy(values), self.device)

    def words(self, *, counted: bool = False) -> SparseMatrix:
        """Return the bags of words, as reviews x words. Entries are 1 unless `counted`."""
        offsets, words = self.list_column("words")
        pattern = SparsityPattern(offsets, words, self.info.n_words, short_rows=True)
        counts = self.list_column("word_counts")[1].float() if counted else None
        return SparseMatrix(pattern, counts)


def _one_array(column: pa.ChunkedArray) -> pa.Array:
    """`combine_chunks` copies even a single chunk, and an empty column may have none."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
