"""Reading DATA for training: which buckets a worker takes, and their rows as tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from raytrain.io.folders import HELD_OUT, bucket_name, read_manifest
from raytrain.data.shard import COLUMNS, Catalogue, Shard
from raytrain.io.paths import StoragePath, PathLike


def read_catalogue(
    folder: StoragePath, manifest: dict[str, Any], items: pa.Table, device: torch.device
) -> Catalogue:
    """From DATA or from a RUN, which keeps a copy of these files."""
    aspects = (folder / "lexicon" / "aspects.parquet").read_parquet(["domain", "similarity"])
    similarity = torch.tensor(aspects["similarity"].to_pylist(), device=device)
    return Catalogue(
        item_keys=np.append(items["key"].to_numpy(), np.uint64(0)),
        item_domain=torch.tensor(
            np.append(items["domain"].to_numpy(), 0), dtype=torch.int32, device=device
        ),
        scales=[(float(low), float(high)) for low, high in manifest["scales"]],
        n_words=manifest["n_words"],
        aspect_domain=torch.tensor(aspects["domain"].to_numpy(), dtype=torch.int32, device=device),
        aspect_similarity=similarity.reshape(len(aspects), len(aspects)),
    )


@dataclass(frozen=True)
class Data:
    place: StoragePath
    manifest: dict[str, Any]
    all_rows: bool = False  # Whether the test rows are for training too.

    @classmethod
    def open(cls, where: PathLike, *, all_rows: bool = False) -> "Data":
        place = StoragePath.of(where)
        manifest = read_manifest(place, "data")
        if all_rows:
            manifest |= {key: manifest[f"{key}_of_all_rows"] for key in ("buckets", "scales")}
        return cls(place, manifest, all_rows)

    @property
    def buckets(self) -> list[dict[str, int]]:
        buckets: list[dict[str, int]] = self.manifest["buckets"]
        return buckets

    @property
    def identity(self) -> list[Any]:
        """What a resumed job must find unchanged."""
        return [self.manifest["fingerprint"], self.buckets, self.all_rows]

    @property
    def origin(self) -> dict[str, str]:
        return {"address": str(self.place), "fingerprint": self.manifest["fingerprint"]}

    def total(self, what: str) -> int:
        return sum(bucket[what] for bucket in self.buckets)

    def assign(self, workers: int) -> list[list[int]]:
        """Each worker's buckets: the heaviest first, each to the worker with the least so far."""
        weights = [bucket["reviews"] + bucket["words"] / 50 for bucket in self.buckets]
        shares: list[list[int]] = [[] for _ in range(workers)]
        for bucket in sorted(range(len(weights)), key=lambda b: -weights[b]):
            min(shares, key=lambda share: (sum(weights[b] for b in share), len(share))).append(
                bucket
            )
        return [sorted(share) for share in shares]

    def _folders(self, usual: StoragePath) -> list[StoragePath]:
        return [usual, self.place / HELD_OUT] if self.all_rows else [usual]

    def items(self, columns: list[str] | None = None) -> pa.Table:
        return pa.concat_tables(
            (folder / "items.parquet").read_parquet(columns) for folder in self._folders(self.place)
        )

    def tested(self, bucket: int, users: pa.Array) -> pa.Array:
        """For each of a bucket's `users`, the known items of their rows that are held out for testing."""
        with (self.place / HELD_OUT / f"{bucket_name(bucket)}.arrow").open() as stream:
            held = pa.ipc.open_file(stream).read_all()
        rows, items = (
            pc.index_in(held["user"], users).fill_null(-1).to_numpy(),
            held["item"].to_numpy(),
        )
        kept = (rows >= 0) & (items < self.manifest["n_items"]) & (not self.all_rows)
        offsets = np.searchsorted(
            rows[kept], np.arange(len(users) + 1)
        )  # Both are in order of the users' keys.
        return pa.LargeListArray.from_arrays(offsets, items[kept])

    def shard(self, buckets: Sequence[int], lists: Sequence[str], device: torch.device) -> Shard:
        def read(file: StoragePath) -> pa.Table:
            with file.open() as stream:
                return pa.ipc.open_file(stream).read_all().select([*COLUMNS, *lists])

        def bucket(number: int) -> pa.Table:
            table = pa.concat_tables(
                read(folder / f"{bucket_name(number)}.arrow")
                for folder in self._folders(self.place / "shards")
            )
            return (
                table.sort_by([("user_key", "ascending"), ("item", "ascending")])
                if self.all_rows
                else table
            )

        catalogue = read_catalogue(self.place, self.manifest, self.items(["key", "domain"]), device)
        return Shard.of(pa.concat_tables(map(bucket, buckets)), catalogue)
