"""Writing DATA/reviews, and telling each piece the split of each of its rows."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from raytrain.data import layout
from raytrain.data.prepare.digest import digest
from raytrain.data.prepare.splits import SplitThresholds
from raytrain.data.prepare.work import (
    SPLITS,
    TEST,
    TRAIN,
    StageStore,
    StreamingReducer,
    is_shared_user,
)
from raytrain.distributed.runner import Runner
from raytrain.io.manifest import Checksums
from raytrain.io.paths import StoragePath
from raytrain.ops import keys
from raytrain.text import DOMAINS


@dataclass(frozen=True)
class AssignedRows:
    """The totals of one bucket or of all, once every row has its split."""

    totals: pl.DataFrame
    """A row for each domain, with the columns of `_totals`."""
    all_items: pl.DataFrame
    digests: list[str]
    checksums: Checksums

    def items(self, *, trained: bool = True) -> pl.DataFrame:
        """Return the items with a train or a valid row, or the others, as in items.parquet."""
        return self.all_items.filter(trained=trained).drop("trained")


def assign_splits(
    runner: Runner, store: StageStore, thresholds: SplitThresholds, result: StoragePath
) -> AssignedRows:
    """Apply the thresholds, write `result`/reviews, and send the pieces their rows' assignments."""
    assign = partial(_assign_bucket, store, thresholds, result)
    items = StreamingReducer(_distinct_items)
    totals = []
    digests = []
    checksums: Checksums = {}
    for bucket in runner.map("Writing reviews", assign, range(store.buckets)):
        items.add(bucket.all_items)
        totals.append(bucket.totals)
        digests += bucket.digests
        checksums |= bucket.checksums
    store.discard("positioned")
    return AssignedRows(_sum_totals(totals), items.result().sort("key"), sorted(digests), checksums)


def _assign_bucket(
    store: StageStore, thresholds: SplitThresholds, result: StoragePath, bucket: int
) -> AssignedRows:
    rows = store.frame("positioned", bucket).with_columns(split=thresholds.split())
    reviews = rows.select(
        "user",
        "item",
        "rating",
        split=pl.Series(SPLITS).gather(rows["split"]),
        domain=pl.Series(DOMAINS).gather(rows["domain"]),
        time="time",
    )
    name = layout.reviews_file(bucket)
    checksums = {name: (result / name).write_parquet(reviews.to_arrow())}

    shard_rows = rows.select("user", "user_key", "item_key", "rating", "split", "copy_of")
    store.save("assigned", bucket, shard_rows.to_arrow())

    pair_keys = keys.mix(rows["user_key"].to_numpy(), rows["item_key"].to_numpy())
    row_assignments = rows.select("row", "domain", "rating", "split", key=pair_keys)
    row_assignments = row_assignments.with_row_index("position")
    pieces = rows["piece"].to_numpy()
    store.send("row-assignments", bucket, row_assignments.to_arrow(), pieces, len(store.pieces))

    items = rows.select("item", "domain", key="item_key", trained=pl.col("split") != TEST)
    content = rows.select("user_key", "item_key", "rating", "split", pl.col("time").fill_null(0))
    digests = [digest(content.to_arrow())]
    return AssignedRows(_totals(rows), _distinct_items(items), digests, checksums)


def _distinct_items(items: pl.DataFrame) -> pl.DataFrame:
    distinct = items.group_by("key").agg(pl.first("item", "domain"), pl.any("trained"))
    return distinct.select(items.columns)


def _totals(rows: pl.DataFrame) -> pl.DataFrame:
    """Count each domain's rows and users, and find the range of its ratings.

    `low` and `high` leave out the test rows, and `lowest` and `highest` don't.
    """
    split = pl.col("split")
    users = pl.col("user_key")
    counts = {
        **{name: (split == part).sum() for part, name in enumerate(SPLITS)},
        "copies": pl.sum("is_copy"),
        "users": users.n_unique(),
        "shared_users": users.filter("is_shared").n_unique(),
        "training_size": pl.col("size").filter(split == TRAIN).cast(pl.Int64).sum(),
    }
    visible_ratings = pl.col("rating").filter(split != TEST)
    return (
        rows.with_columns(is_shared=is_shared_user())
        .group_by("domain")
        .agg(
            **{name: count.cast(pl.Int64) for name, count in counts.items()},
            low=visible_ratings.min(),
            high=visible_ratings.max(),
            lowest=pl.min("rating"),
            highest=pl.max("rating"),
        )
    )


def _sum_totals(totals: list[pl.DataFrame]) -> pl.DataFrame:
    sums = pl.exclude("low", "high", "lowest", "highest").sum()
    by_domain = pl.concat(totals).group_by("domain")
    return by_domain.agg(sums, pl.min("low", "lowest"), pl.max("high", "highest")).sort("domain")
