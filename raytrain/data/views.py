"""`raytrain.datasets`: DATA as Ray Datasets, for users' own training code."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytrain.config import checks_types
from raytrain.data import layout
from raytrain.data.buckets import read_each
from raytrain.io.manifest import StoredFolder
from raytrain.io.paths import PathLike

if TYPE_CHECKING:
    from ray.data import Dataset

Split = Literal["train", "valid", "test"]


@checks_types
def datasets(data: PathLike, *, split: Split = "train") -> "SplitDatasets":
    """Open one split of a prepared DATA. Its Datasets are lazy, and run on the program's Ray."""
    return SplitDatasets(StoredFolder.open(data, "data"), split)


@dataclass(frozen=True)
class SplitDatasets:
    """One split, of both domains. An index is a row of `items`, `words` or `aspects`."""

    folder: StoredFolder
    split: Split

    def reviews(self) -> "Dataset":
        """Return a row for each review: `user`, `item`, `rating`, `split`, `domain` and `time`."""
        return self._dataset("Reviews", _reviews)

    def rating_vectors(self) -> "Dataset":
        """Return a row for each user: `user`, and the lists `item_indices` and `ratings`."""
        return self._dataset("RatingVectors", _rating_vectors)

    def bags_of_words(self) -> "Dataset":
        """Return a row for each review, with the lists `word_indices` and `word_counts`.

        It also has `user`, `item_index` and `rating`.
        """
        return self._dataset("BagsOfWords", _bags_of_words)

    def aspect_entries(self) -> "Dataset":
        """Return a row for each aspect of each review: `aspect_index`, `mentions`, `sentiment`.

        It also has `user`, `item_index` and `rating`.
        """
        return self._dataset("AspectEntries", _aspect_entries)

    def items(self) -> pa.Table:
        """Read each item's id and domain. The test split adds the items that only it has."""
        names = [layout.ITEMS, *([layout.HELD_OUT_ITEMS] if self.split == "test" else [])]
        return pa.concat_tables(
            self.folder.read_parquet(name, ["item", "domain"]) for name in names
        )

    def words(self) -> pa.Table:
        """Read the vocabulary."""
        return self.folder.read_parquet(layout.VOCABULARY)

    def aspects(self) -> pa.Table:
        """Read the aspects of both domains."""
        return self.folder.read_parquet(layout.ASPECTS)

    def _dataset(
        self, name: str, read: Callable[[StoredFolder, Split, int], pa.Table]
    ) -> "Dataset":
        from raytrain.distributed.datasource import read_tables  # It imports Ray.

        read_bucket = partial(read, self.folder, self.split)
        buckets = range(len(self.folder.manifest["buckets"]))
        return read_tables(name, [partial(read_each, read_bucket, [each]) for each in buckets])


def _reviews(folder: StoredFolder, split: Split, bucket: int) -> pa.Table:
    return folder.read_parquet(layout.reviews_file(bucket)).filter(pc.field("split") == split)


def _shard_rows(folder: StoredFolder, split: Split, bucket: int) -> pa.Table:
    if split == "test":
        return folder.read_arrow(layout.held_out_file(bucket))
    rows = folder.read_arrow(layout.shard_file(bucket))
    return rows.filter(pc.field("valid") == (split == "valid"))


def _rating_vectors(folder: StoredFolder, split: Split, bucket: int) -> pa.Table:
    rows = _shard_rows(folder, split, bucket)
    starts = np.sort(np.unique(rows["user_key"].to_numpy(), return_index=True)[1])
    offsets = np.append(starts, len(rows))
    return pa.table(
        {
            "user": rows["user"].take(starts),
            "item_indices": pa.LargeListArray.from_arrays(offsets, rows["item"].combine_chunks()),
            "ratings": pa.LargeListArray.from_arrays(offsets, rows["rating"].combine_chunks()),
        }
    )


def _bags_of_words(folder: StoredFolder, split: Split, bucket: int) -> pa.Table:
    rows = _shard_rows(folder, split, bucket)
    bags = rows.select(["user", "item", "rating", "words", "word_counts"])
    return bags.rename_columns({"item": "item_index", "words": "word_indices"})


def _aspect_entries(folder: StoredFolder, split: Split, bucket: int) -> pa.Table:
    rows = _shard_rows(folder, split, bucket)
    review = pc.list_parent_indices(rows["aspects"])
    return pa.table(
        {
            "user": rows["user"].take(review),
            "item_index": rows["item"].take(review),
            "rating": rows["rating"].take(review),
            "aspect_index": pc.list_flatten(rows["aspects"]),
            "mentions": pc.list_flatten(rows["mentions"]),
            "sentiment": pc.list_flatten(rows["sentiments"]).cast(pa.float32()),
        }
    )
