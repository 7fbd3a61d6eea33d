"""DATA, opened for training: which buckets each worker takes, and their rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from raytrain.config import suggestion
from raytrain.data import layout
from raytrain.data.buckets import BucketReader, deal_buckets, read_fitted_rows, read_together
from raytrain.data.shard import BASE_COLUMNS, LIST_COLUMNS, Catalogue, DataInfo, Shard
from raytrain.errors import RaytrainError
from raytrain.io.manifest import StoredFolder
from raytrain.io.paths import PathLike, StoragePath


@dataclass(frozen=True)
class PreparedData:
    """One version of DATA. If the folder is prepared again, reading from this object fails."""

    folder: StoredFolder
    all_rows: bool = False  # Whether the test rows are for training too.

    @classmethod
    def open(cls, where: PathLike, *, all_rows: bool = False) -> "PreparedData":
        """Open a folder that `prepare` made."""
        return cls(StoredFolder.open(where, "data"), all_rows)

    @property
    def path(self) -> StoragePath:
        """Where the folder is."""
        return self.folder.path

    @property
    def manifest(self) -> dict[str, Any]:
        """The folder's manifest."""
        return self.folder.manifest

    def _of_fitted_rows(self, key: str) -> Any:
        return self.manifest[f"{key}_of_all_rows" if self.all_rows else key]

    @property
    def buckets(self) -> list[dict[str, int]]:
        """Each bucket's numbers of `reviews`, `users`, `words` and `mentions`."""
        return list(self._of_fitted_rows("buckets"))

    @property
    def info(self) -> DataInfo:
        """The rating scales, and the numbers of words and aspects."""
        scales = [(float(low), float(high)) for low, high in self._of_fitted_rows("scales")]
        return DataInfo(scales, self.manifest["n_words"], self.manifest["n_aspects"])

    @property
    def identity(self) -> list[Any]:
        """What a resumed job must find unchanged."""
        return [self.manifest["fingerprint"], self.buckets, self.all_rows]

    @property
    def origin(self) -> dict[str, str]:
        """What a RUN or a SWEEP records of the DATA that it was made from."""
        return {"address": str(self.path), "fingerprint": self.manifest["fingerprint"]}

    def total(self, what: str) -> int:
        """Return the number of `reviews`, `users`, `words` or `mentions` in all buckets."""
        return sum(bucket[what] for bucket in self.buckets)

    def assign_buckets(self, workers: int) -> list[list[int]]:
        """Return each worker's buckets."""
        return deal_buckets(self.buckets, workers)

    def read_items(self, columns: list[str] | None = None) -> pa.Table:
        """Read the id, domain and key of each row of a table by item."""
        names = [layout.ITEMS, layout.HELD_OUT_ITEMS] if self.all_rows else [layout.ITEMS]
        return pa.concat_tables(self.folder.read_parquet(name, columns) for name in names)

    def bucket_reader(self, list_columns: Sequence[str]) -> BucketReader:
        """Return a function that reads a bucket's rows to fit: the base columns and these."""
        for name in list_columns:
            if name not in LIST_COLUMNS:
                raise RaytrainError(
                    f"a model's `columns` can't include {name!r}{suggestion(name, LIST_COLUMNS)}"
                )
        columns = [*BASE_COLUMNS, *list_columns]
        return partial(read_fitted_rows, self.folder, columns=columns, all_rows=self.all_rows)

    def to_shard(self, rows: pa.Table, device: torch.device) -> Shard:
        """Make a Shard of the rows of some whole buckets."""
        items = self.read_items(["key", "domain"])
        aspects = self.folder.read_parquet(layout.ASPECTS)
        return Shard.from_table(rows, self.info, Catalogue.from_tables(items, aspects, device))

    def read_shard(
        self, buckets: Sequence[int], list_columns: Sequence[str], device: torch.device
    ) -> Shard:
        """Read these buckets in this process."""
        return self.to_shard(read_together(self.bucket_reader(list_columns), buckets), device)

    def read_test_rows(self, bucket: int) -> pa.Table:
        """Read the user, item and rating of a bucket's test rows."""
        columns = ["user", "item", "rating", "split"]
        reviews = self.folder.read_parquet(layout.reviews_file(bucket), columns)
        return reviews.filter(pc.field("split") == "test").drop_columns("split")

    def read_test_items(self, bucket: int, users: pa.Array) -> pa.Array:
        """For each of a bucket's `users`, list the known items that are held out for testing."""
        held_out = self.folder.read_arrow(layout.held_out_file(bucket))
        user = pc.index_in(held_out["user"], users).fill_null(-1).to_numpy()
        item = held_out["item"].to_numpy()
        kept = (user >= 0) & (item < self.manifest["n_items"]) & (not self.all_rows)
        # Both the held-out rows and `users` are in order of the users' keys.
        offsets = np.searchsorted(user[kept], np.arange(len(users) + 1))
        return pa.LargeListArray.from_arrays(offsets, item[kept])
