"""Giving each row its split, and telling each piece which of its rows are kept, and where."""

from dataclasses import dataclass
from functools import partial

import polars as pl
import pyarrow as pa

from raytrain.data.prepare.digest import digest
from raytrain.data.prepare.reading import InputRead
from raytrain.data.prepare.splits import SplitThresholds
from raytrain.data.prepare.store import StageStore
from raytrain.data.prepare.work import SPLITS, TEST, TRAIN, StreamingReducer, is_shared_user
from raytrain.distributed.stages import Engine, Output, Stage, read_tasks
from raytrain.ops import keys


@dataclass(frozen=True)
class DomainTotals:
    """One domain's numbers of rows, users and items, and the range of its ratings."""

    train: int
    valid: int
    test: int
    copies: int
    users: int
    shared_users: int
    items: int
    """Those with a train or a valid row."""
    training_size: int
    """The train rows' tokens and given aspects."""
    low: float
    high: float
    lowest: float
    highest: float
    """`lowest` and `highest` include the test rows, and `low` and `high` don't."""


@dataclass(frozen=True)
class AssignedRows:
    """The totals, once every row has its split."""

    domains: list[DomainTotals]
    digests: list[str]
    """One for each bucket's rows, sorted."""


@dataclass(frozen=True)
class _BucketReport:
    totals: pl.DataFrame
    items: pl.DataFrame
    digest: str


def assign_splits(
    engine: Engine, store: StageStore, read: InputRead, thresholds: SplitThresholds
) -> AssignedRows:
    """Save each piece's "assignments", and the "trained" and the "held-out" items.

    An assignment has a kept `row` of the piece, its `split`, its `bucket` and its `position` there.
    """
    items = StreamingReducer(_distinct_items)
    totals = []
    digests = []

    def add(report: _BucketReport) -> None:
        items.add(report.items)
        totals.append(report.totals)
        digests.append(report.digest)

    buckets = read_tasks(partial(load_bucket, store, thresholds), range(store.buckets))
    engine.run(
        Stage.read("assign_splits", buckets)
        .map(_assign_rows, on_report=add)
        .map_groups("piece", read.piece_keys, _order_by_bucket)
        .write(partial(store.save, "assignments"))
    )
    all_items = items.result().sort("key")
    trained = all_items.filter("trained").drop("trained")
    held_out = all_items.filter(trained=False).drop("trained")
    for name, table in {"trained": trained.to_arrow(), "held-out": held_out.to_arrow()}.items():
        store.save("items", name, table)
        store.save("item-keys", name, table.select(["key"]))
    domains = [
        DomainTotals(items=len(trained.filter(domain=row.pop("domain"))), **row)
        for row in _sum_totals(totals).to_dicts()
    ]
    return AssignedRows(domains, sorted(digests))


def load_bucket(store: StageStore, thresholds: SplitThresholds, bucket: int) -> pa.Table:
    """Return a bucket's kept rows, each with its final `split`."""
    rows = store.load("positioned", bucket)
    splits = pl.DataFrame(rows.select(thresholds.COLUMNS)).select(thresholds.split()).to_series()
    return rows.set_column(rows.column_names.index("split"), "split", splits.to_arrow())


def _assign_rows(bucket: int, table: pa.Table) -> Output:
    rows = pl.DataFrame(table)
    pair_keys = keys.mix(rows["user_key"].to_numpy(), rows["item_key"].to_numpy())
    assignments = rows.select(
        "piece", "row", "domain", "rating", "split", key=pair_keys
    ).with_row_index("position")
    assignments = assignments.with_columns(bucket=pl.lit(bucket, pl.Int32))

    items = rows.select("item", "domain", key="item_key", trained=pl.col("split") != TEST)
    content = rows.select("user_key", "item_key", "rating", "split", pl.col("time").fill_null(0))
    report = _BucketReport(_totals(rows), _distinct_items(items), digest(content.to_arrow()))
    return Output(assignments.to_arrow(), report)


def _order_by_bucket(piece: int, assignments: pa.Table) -> pa.Table:
    """In this order the encoded rows are cheap to deal out to their buckets."""
    return pl.DataFrame(assignments).drop("piece").sort("bucket", "position").to_arrow()


def _distinct_items(items: pl.DataFrame) -> pl.DataFrame:
    distinct = items.group_by("key").agg(pl.first("item", "domain"), pl.any("trained"))
    return distinct.select(items.columns)


def _totals(rows: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each domain, with the fields of DomainTotals but for `items`."""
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
