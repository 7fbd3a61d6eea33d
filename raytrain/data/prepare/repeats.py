"""Merging repeated (user, item) rows. All of a user's rows are in one bucket."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.data.prepare.domains import check_domains
from raytrain.data.prepare.overlap import OverlapMatcher, OverlapReducer, OverlapTally
from raytrain.data.prepare.overlap_rules import choose_matches
from raytrain.data.prepare.population import PopulationReducer, UsersAndItems
from raytrain.data.prepare.reading import InputRead
from raytrain.data.prepare.store import StageStore
from raytrain.data.prepare.work import AUXILIARY, PAIR, TRAIN
from raytrain.data.readers.scales import Scale, range_of
from raytrain.distributed.stages import Engine, Output, Stage, read_tasks
from raytrain.ops import keys


@dataclass(frozen=True)
class MergedRows:
    """The result of merging."""

    kind: str
    """The kind of table in the store that has each bucket's rows."""
    reviews: list[int]
    """The number of rows that are left in each domain."""
    also_in_target: int
    """The number of auxiliary reviews that were removed because the target domain has them."""
    merged_across_splits: int
    """The number of rows that were merged into a row of a later part of a given split."""
    checksum: int
    """Identifies the input's rows, in any order and whatever their split."""


@dataclass(frozen=True)
class _MergeSettings:
    kept_ranges: list[Scale] | None
    """For each domain. None if no rating is off the scale."""
    is_given_split: bool
    matcher: OverlapMatcher | None


@dataclass(frozen=True)
class _MergedBucket:
    population: UsersAndItems
    merged_across_splits: int
    checksum: int
    overlap: OverlapTally | None


def merge_repeats(
    engine: Engine, store: StageStore, read: InputRead, is_given_split: bool
) -> MergedRows:
    """Leave one row for each user and item, and save their items as "items".

    Ratings off the scale go first. Auxiliary reviews that the target domain also has go last.
    """
    verdicts = [domain.verdict for domain in read.domains]
    kept_ranges = None
    if any(verdict.off_scale for verdict in verdicts):
        kept_ranges = [verdict.kept_range for verdict in verdicts]
    matcher = None
    if len(verdicts) > 1:
        scales = [range_of(verdict.ratings) for verdict in verdicts]
        matcher = OverlapMatcher(scales, read.placeholders)
    settings = _MergeSettings(kept_ranges, is_given_split, matcher)

    totals = _MergeTotals()
    merge = partial(_merge_repeats, store, settings)
    engine.run(
        Stage.read("merge_repeats", read_tasks(partial(store.load, "keys"), read.piece_keys))
        .map_groups("bucket", range(store.buckets), merge, on_report=totals.add)
        .write(partial(store.save, "merged"))
    )
    before = totals.population.result()

    kind = "merged"
    after = before
    matches = choose_matches(totals.overlap.result()) if matcher else []
    if matches:
        kind = "separated"
        after = _separate_domains(engine, store, matches)
    also_in_target = before.reviews(AUXILIARY) - after.reviews(AUXILIARY)
    if matcher:
        check_domains(after, also_in_target)
    store.save("items", "merged", after.items.to_arrow())
    reviews = [after.reviews(domain) for domain in range(len(verdicts))]
    return MergedRows(kind, reviews, also_in_target, totals.merged_across_splits, totals.checksum)


class _MergeTotals:
    """Adds up the buckets' reports."""

    def __init__(self) -> None:
        self.population = PopulationReducer()
        self.overlap = OverlapReducer()
        self.merged_across_splits = 0
        self.checksum = 0

    def add(self, bucket: _MergedBucket) -> None:
        self.population.add(bucket.population)
        self.merged_across_splits += bucket.merged_across_splits
        self.checksum ^= bucket.checksum
        if bucket.overlap:
            self.overlap.add(bucket.overlap)


def _separate_domains(engine: Engine, store: StageStore, matches: Sequence[str]) -> UsersAndItems:
    """Save the merged rows as "separated", without the auxiliary ones that match in these ways."""
    population = PopulationReducer()
    buckets = read_tasks(partial(store.load, "merged"), range(store.buckets))
    engine.run(
        Stage.read("separate_domains", buckets)
        .map(partial(_remove_matches, store, matches), on_report=population.add)
        .write(partial(store.save, "separated"))
    )
    return population.result()


def _is_on_scale(kept_ranges: Sequence[Scale]) -> pl.Expr:
    return pl.any_horizontal(
        (pl.col("domain") == domain) & kept.contains() for domain, kept in enumerate(kept_ranges)
    )


def _merge_repeats(
    store: StageStore, settings: _MergeSettings, bucket: int, table: pa.Table
) -> Output:
    rows = pl.DataFrame(table.drop_columns("bucket")).rechunk()
    if settings.kept_ranges:
        rows = rows.filter(_is_on_scale(settings.kept_ranges))
    if not settings.is_given_split:
        rows = rows.with_columns(split=pl.lit(TRAIN, pl.Int8))

    # The latest row wins, and equal times go by content. Only rows without a time go by position.
    position = [pl.when(pl.col("time").is_null()).then(name) for name in ("piece", "row")]
    content = ("rating", "text_size", "text_key", "aspects_key")
    rows = rows.sort(*PAIR, "time", *position, *content, "piece", "row")
    merged = _last_of_each_pair(rows)
    checksum = _checksum(merged)

    merged_across_splits = 0
    if settings.is_given_split and len(merged) < len(rows):
        # A pair that is held out stays so, even if it has a later row in train.
        in_last_part = rows.filter(pl.col("split") == pl.max("split").over(PAIR))
        merged_across_splits = len(rows) - len(in_last_part)
        merged = _last_of_each_pair(in_last_part)

    overlap = None
    if settings.matcher:
        matches, overlap = settings.matcher.match(rows, merged)
        store.save("matches", bucket, matches.to_arrow())
        merged = merged.drop("id_key", "words_key")
    report = _MergedBucket(UsersAndItems.of(merged), merged_across_splits, checksum, overlap)
    return Output(merged.to_arrow(), report)


def _remove_matches(
    store: StageStore, matches: Sequence[str], bucket: int, table: pa.Table
) -> Output:
    removed = store.frame("matches", bucket).filter(pl.any_horizontal(matches))
    rows = pl.DataFrame(table).join(removed, on=PAIR, how="anti", maintain_order="left")
    return Output(rows.to_arrow(), UsersAndItems.of(rows))


def _last_of_each_pair(sorted_rows: pl.DataFrame) -> pl.DataFrame:
    differs_from_next = pl.col(*PAIR).ne_missing(pl.col(*PAIR).shift(-1))
    return sorted_rows.filter(pl.any_horizontal(differs_from_next))


def _checksum(rows: pl.DataFrame) -> int:
    content = rows.select(
        "item_key",
        pl.col("time").fill_null(0),
        "text_size",
        (pl.col("rating") * 1e4).cast(pl.Int64),
    )
    row_keys = rows["user_key"].to_numpy()
    for column in content:
        row_keys = keys.mix(row_keys, column.to_numpy().astype(np.uint64))
    return int(np.bitwise_xor.reduce(row_keys))
