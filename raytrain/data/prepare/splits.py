"""Choosing the train, valid and test rows.

Every kind of split orders the rows that it may hold out by `(split_time, split_random)`, and finds
two thresholds in that order. Copies of a review, or all rows of a cold user, have the same
position. The thresholds are quantiles of a sample that depends only on the rows' keys, so neither
the order of the input nor its pieces matter.
"""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.data.prepare import split_checks
from raytrain.data.prepare.config import PrepareConfig, is_given_split
from raytrain.data.prepare.copies import with_originals
from raytrain.data.prepare.core import in_core
from raytrain.data.prepare.placeholders import Placeholders
from raytrain.data.prepare.reading import InputRead
from raytrain.data.prepare.store import StageStore
from raytrain.data.prepare.work import (
    SPLITS,
    TARGET,
    TEST,
    TRAIN,
    VALID,
    StreamingReducer,
    is_shared_user,
)
from raytrain.distributed.stages import Engine, Output, Stage, read_tasks
from raytrain.ops import keys

VALID_SHARE = 0.1  # Of train and valid together.
SAMPLE = 100_000  # Up to so many rows the shares are exact; beyond, within about 0.3%.

Position = tuple[int, float]
_POSITION = ("split_time", "split_random")


@dataclass(frozen=True)
class SplitThresholds:
    """The first position of each held-out part. None adds no row to that part."""

    COLUMNS: ClassVar = ["split", "is_candidate", *_POSITION]
    """Those that `split` reads."""

    valid: Position | None = None
    test: Position | None = None

    def split(self) -> pl.Expr:
        """Return each row's part. A row that no threshold moves keeps the one that it has."""
        return (
            pl.when(_is_held_out_from(self.test))
            .then(TEST)
            .when(_is_held_out_from(self.valid))
            .then(VALID)
            .otherwise(pl.col("split"))
            .cast(pl.Int8)
        )


@dataclass(frozen=True)
class _SplitSettings:
    config: PrepareConfig
    has_text: bool
    placeholders: Placeholders


def split_thresholds(
    engine: Engine, store: StageStore, config: PrepareConfig, read: InputRead, kind: str
) -> SplitThresholds:
    """Give each row of `kind` that is in the core its position, and find the thresholds.

    The rows are saved as "positioned". Raises RaytrainError if the result would not be the split
    that `config` asks for.
    """
    settings = _SplitSettings(config, read.domains[TARGET].has_text, read.placeholders)
    reducer = StreamingReducer(_sample)
    counts: Counter[str] = Counter()

    def add(report: tuple[pl.DataFrame, Counter[str]]) -> None:
        bucket_sample, bucket_counts = report
        reducer.add(bucket_sample)
        counts.update(bucket_counts)

    engine.run(
        Stage.read("draw_split", read_tasks(partial(store.load, kind), range(store.buckets)))
        .map(partial(_position_rows, store, settings), on_report=add)
        .write(partial(store.save, "positioned"))
    )
    sample = reducer.result()

    positions = sample.group_by(_POSITION).len().sort(_POSITION)
    split_checks.check_candidates(config, counts, len(positions))
    if counts["valid"]:
        return SplitThresholds()
    if is_given_split(config.split):
        return _quantiles(positions, train_share=1)
    thresholds = _quantiles(positions, config.train_share)
    sample = sample.with_columns(is_candidate=True, split=TRAIN)
    split_checks.check_drawn(config, sample.with_columns(split=thresholds.split()))
    return thresholds


def _position_rows(
    store: StageStore, settings: _SplitSettings, bucket: int, table: pa.Table
) -> Output:
    """Return a bucket's rows with their positions, and report its sample and its counts."""
    config = settings.config
    rows = pl.DataFrame(table)
    items = store.frame("items", "core" if config.core else "merged", "item_key", "signature")
    if config.core:
        rows = in_core(rows, items, config.core)
    rows = with_originals(rows, items, settings.has_text, settings.placeholders)

    # The shares count *units*, and the rows of one *group* stay together.
    user_keys = rows["user_key"].to_numpy()
    is_candidate = (pl.col("domain") == TARGET) & (pl.col("split") == TRAIN)
    split_time = pl.lit(0, pl.Int64)
    if config.split == "cold":
        is_candidate &= is_shared_user()
        unit_keys = user_keys
        group_keys = user_keys
    else:
        unit_keys = keys.mix(user_keys, rows["item_key"].to_numpy())
        group_keys = keys.mix(user_keys, rows["original"].to_numpy())
    if config.split == "time":
        split_time = pl.col("first_time")
        is_candidate &= split_time.is_not_null()

    has_copies = pl.len().over("user_key", "original") > 1
    copy_label = pl.col("original") % (2**31 - 1) + 1
    rows = rows.with_columns(
        is_candidate=is_candidate,
        split_time=split_time,
        split_random=keys.uniform(group_keys, config.seed, "split"),
        sample_hash=keys.draw(unit_keys, config.seed, "sample"),
        is_copy=pl.col("original") != pl.col("item_key"),
        copy_of=pl.when(has_copies).then(copy_label).otherwise(0).cast(pl.UInt32),
    )
    units = rows.filter("is_candidate").select("sample_hash", *_POSITION).unique("sample_hash")
    counts = _count_target(rows, len(units), config.split == "cold")
    unneeded = ("original", "first_time", "sample_hash", "text_key", "aspects_key")
    return Output(rows.drop(unneeded).to_arrow(), (_sample(units), counts))


def _count_target(rows: pl.DataFrame, candidates: int, counts_users: bool) -> Counter[str]:
    """Count the target domain's rows in each part, its `units`, and the `candidates` among them."""
    target = rows.select("user_key", "domain", "split").filter(domain=TARGET)
    counts = Counter({SPLITS[part]: n for part, n in target["split"].value_counts().iter_rows()})
    counts["units"] = target["user_key"].n_unique() if counts_users else len(target)
    counts["candidates"] = candidates
    return counts


def _sample(units: pl.DataFrame) -> pl.DataFrame:
    return units.bottom_k(SAMPLE, by="sample_hash")


def _quantiles(positions: pl.DataFrame, train_share: float) -> SplitThresholds:
    """Return the thresholds that are nearest to the shares and leave no part empty.

    `positions` is sorted, and `len` counts each one's units. Two positions leave none for test.
    """
    count = len(positions)
    units = positions["len"].to_numpy()
    quantiles = (np.cumsum(units) - units / 2) / units.sum()
    shares = [train_share * (1 - VALID_SHARE), train_share]
    first_valid, first_test = np.searchsorted(quantiles, shares).tolist()
    has_test = train_share < 1 and count > 2
    first_test = min(max(first_test, 2), count - 1) if has_test else count
    first_valid = max(1, min(first_valid, first_test - 1))

    def position(index: int) -> Position:
        return positions["split_time"][index], positions["split_random"][index]

    return SplitThresholds(position(first_valid), position(first_test) if has_test else None)


def _is_held_out_from(threshold: Position | None) -> pl.Expr:
    if threshold is None:
        return pl.lit(False)
    time, random = threshold
    is_later = pl.col("split_time") > time
    wins_tie = (pl.col("split_time") == time) & (pl.col("split_random") >= random)
    return pl.col("is_candidate") & (is_later | wins_tie)
