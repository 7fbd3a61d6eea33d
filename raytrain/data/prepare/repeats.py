"""Merging repeated (user, item) rows. All of a user's rows are in one bucket."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from raytrain.data.prepare.overlap import OverlapMatcher, OverlapReducer, OverlapTally
from raytrain.data.prepare.overlap_rules import choose_matches
from raytrain.data.prepare.reading import InputRead
from raytrain.data.prepare.work import AUXILIARY, PAIR, TRAIN, StageStore, StreamingReducer
from raytrain.data.readers.scales import Scale, range_of
from raytrain.distributed.runner import Runner
from raytrain.ops import keys

USER_SAMPLE = 200


@dataclass(frozen=True)
class UsersAndItems:
    """Who and what has reviews, in one bucket or in all."""

    items: pl.DataFrame
    """`item_key`, `domain`, the number of `reviews`, and the min-hash `signature` of its users."""
    shared_users: int
    some_users: pl.DataFrame
    """`user`, `user_key` and `domain`, for messages."""

    def reviews(self, domain: int) -> int:
        """Return the number of a domain's reviews."""
        return int(self.items.filter(domain=domain)["reviews"].sum())


@dataclass(frozen=True)
class MergedRows:
    """The result of merging."""

    stage: str
    """The stage in the store that has each bucket's rows."""
    population: UsersAndItems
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
    runner: Runner, store: StageStore, read: InputRead, *, is_given_split: bool
) -> MergedRows:
    """Leave one row for each user and item.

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

    merge = partial(_merge_bucket, store, settings)
    population = _PopulationReducer()
    overlap = OverlapReducer()
    merged_across_splits = 0
    checksum = 0
    for bucket in runner.map("Merging repeats", merge, range(store.buckets)):
        population.add(bucket.population)
        merged_across_splits += bucket.merged_across_splits
        checksum ^= bucket.checksum
        if bucket.overlap:
            overlap.add(bucket.overlap)
    store.discard("keys")
    before = population.result()

    stage = "merged"
    after = before
    matches = choose_matches(overlap.result()) if matcher else []
    if matches:
        remove = partial(_remove_from_bucket, store, matches)
        population = _PopulationReducer()
        for part in runner.map("Separating the domains", remove, range(store.buckets)):
            population.add(part)
        store.discard("merged")
        stage = "separated"
        after = population.result()
    store.discard("matches")
    also_in_target = before.reviews(AUXILIARY) - after.reviews(AUXILIARY)
    return MergedRows(stage, after, also_in_target, merged_across_splits, checksum)


def _is_on_scale(kept_ranges: Sequence[Scale]) -> pl.Expr:
    return pl.any_horizontal(
        (pl.col("domain") == domain) & kept.contains() for domain, kept in enumerate(kept_ranges)
    )


def _merge_bucket(store: StageStore, settings: _MergeSettings, bucket: int) -> _MergedBucket:
    rows = pl.DataFrame(store.receive("keys", store.pieces, bucket)).rename({"sender": "piece"})
    if settings.kept_ranges:
        rows = rows.filter(_is_on_scale(settings.kept_ranges))
    if not settings.is_given_split:
        rows = rows.with_columns(split=pl.lit(TRAIN, pl.Int8))

    # The latest row wins, and equal times go by content. Only rows without a time go by position.
    position = pl.when(pl.col("time").is_null()).then(pl.int_range(pl.len()))
    rows = rows.sort(*PAIR, "time", position, "rating", "text_size", "text_key", "aspects_key")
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
    store.save("merged", bucket, merged.to_arrow())
    return _MergedBucket(_population(merged), merged_across_splits, checksum, overlap)


def _remove_from_bucket(store: StageStore, matches: Sequence[str], bucket: int) -> UsersAndItems:
    removed = store.frame("matches", bucket).filter(pl.any_horizontal(matches))
    rows = store.frame("merged", bucket).join(removed, on=PAIR, how="anti", maintain_order="left")
    store.save("separated", bucket, rows.to_arrow())
    return _population(rows)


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


def _population(rows: pl.DataFrame) -> UsersAndItems:
    # Variants of one product have the same reviewers, and so the same min-hash of them.
    user_hashes = pl.Series(keys.draw(rows["user_key"].to_numpy(), 0, "signature"))
    items = (
        rows.select("item_key", "domain", signature=user_hashes)
        .group_by("item_key", "domain")
        .agg(pl.min("signature"), reviews=pl.len().cast(pl.Int64))
    )
    users = rows.select("user", "user_key", "domain")
    users = users.unique(["user_key", "domain"], maintain_order=True)
    shared_users = len(users) - users["user_key"].n_unique()
    return UsersAndItems(items, shared_users, users.group_by("domain").head(USER_SAMPLE))


def _sum_items(items: pl.DataFrame) -> pl.DataFrame:
    return items.group_by("item_key", "domain").agg(pl.sum("reviews"), pl.min("signature"))


class _PopulationReducer:
    def __init__(self) -> None:
        self._items = StreamingReducer(_sum_items)
        self._shared_users = 0
        self._some_users: list[pl.DataFrame] = []

    def add(self, bucket: UsersAndItems) -> None:
        self._items.add(bucket.items)
        self._shared_users += bucket.shared_users
        self._some_users.append(bucket.some_users)

    def result(self) -> UsersAndItems:
        return UsersAndItems(self._items.result(), self._shared_users, pl.concat(self._some_users))
