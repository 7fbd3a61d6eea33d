"""Train, valid and test.

Every kind of split puts the rows that it may move in a line, by `(moment, draw)`, and cuts the line twice. Copies
of a review, or all rows of a cold user, stand at the same point. The cuts come from a sample that depends only on
the rows' keys, so neither the order of the input nor its pieces matter.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from raytrain import keys
from raytrain.errors import RaytrainError
from raytrain.preparation.config import PrepareConfig
from raytrain.preparation.copies import with_originals
from raytrain.preparation.core import in_core
from raytrain.preparation.repeats import is_shared
from raytrain.preparation.work import TEST, TRAIN, VALID, Fold, Work
from raytrain.runner import Runner

VALID_SHARE = 0.1  # Of train and valid together.
SAMPLE = 100_000  # Up to so many rows the shares are exact; beyond, within about 0.3%.

Point = tuple[int, float]


@dataclass(frozen=True)
class Cuts:
    """The first point of each part. None leaves it empty."""

    valid: Point | None = None
    test: Point | None = None

    def split(self) -> pl.Expr:
        moved = pl.when(_from(self.test)).then(TEST).when(_from(self.valid)).then(VALID)
        return moved.otherwise(pl.col("split")).cast(pl.Int8)


def _from(point: Point | None) -> pl.Expr:
    if point is None:
        return pl.lit(False)
    moment, draw = pl.col("moment"), pl.col("draw")
    return pl.col("movable") & ((moment > point[0]) | (moment == point[0]) & (draw >= point[1]))


def line_up(
    runner: Runner, work: Work, config: PrepareConfig, items: pl.DataFrame, has_text: bool
) -> Cuts:
    """Keep the core's rows, give each its point, and find the cuts."""
    work.save("core", "items", items.select("item_key", "signature").to_arrow())
    sample, given_valid = Fold(_sampled), 0
    for part, valid in runner.map(
        "Splitting", partial(_line_up, work, config, has_text), range(work.buckets)
    ):
        sample.add(part)
        given_valid += valid
    work.discard("merged", "core")
    points = sample.result().group_by("moment", "draw").len().sort("moment", "draw")
    if points.is_empty():
        raise RaytrainError(_nothing_to_split(config))
    if given_valid:
        return Cuts()
    if len(points) == 1:
        what = (
            "user with reviews in both domains"
            if config.split == "cold"
            else "distinct review to split"
        )
        raise RaytrainError(f"there is only one {what}, and train and valid each need one")
    return _cuts(points, 1.0 if config.split_column else config.train_share)


def _line_up(
    work: Work, config: PrepareConfig, has_text: bool, bucket: int
) -> tuple[pl.DataFrame, int]:
    rows, items = work.frame("merged", bucket), work.frame("core", "items")
    if config.core:
        rows = in_core(rows, items, config.core)
    rows = with_originals(rows, items, has_text)
    users = rows["user_key"].to_numpy()
    movable = (pl.col("domain") == 0) & (pl.col("split") == TRAIN)
    if config.split == "cold":
        movable &= is_shared()
        unit = together = users
    else:
        unit, together = (
            keys.mix(users, rows[name].to_numpy()) for name in ("item_key", "original")
        )
    if config.split == "time":
        movable &= pl.col("written").is_not_null()
    label = (
        pl.col("original") % (2**31 - 1) + 1
    )  # Tells one of a user's sets of copies from another.
    rows = rows.with_columns(
        movable=movable,
        moment=pl.col("written") if config.split == "time" else pl.lit(0, pl.Int64),
        draw=keys.uniform(together, config.seed, "split"),
        ticket=keys.draw(unit, config.seed, "sample"),
        copy=pl.col("original") != pl.col("item_key"),
        copy_of=pl.when(pl.len().over("user_key", "original") > 1)
        .then(label)
        .otherwise(0)
        .cast(pl.UInt32),
    )
    work.save(
        "lined",
        bucket,
        rows.drop("original", "written", "ticket", "text_key", "aspects_key").to_arrow(),
    )
    candidates = rows.filter("movable").select("ticket", "moment", "draw").unique("ticket")
    return _sampled(candidates), int((rows["split"] == VALID).sum())


def _sampled(candidates: pl.DataFrame) -> pl.DataFrame:
    return candidates.bottom_k(SAMPLE, by="ticket")


def _cuts(points: pl.DataFrame, train_share: float) -> Cuts:
    """The cuts nearest to the shares that leave no part empty. Two points leave none for test."""
    weights, count = points["len"].to_numpy(), len(points)
    middles = (np.cumsum(weights) - weights / 2) / weights.sum()
    valid, test = np.searchsorted(middles, [train_share * (1 - VALID_SHARE), train_share]).tolist()
    test = min(max(test, 2), count - 1) if train_share < 1 and count > 2 else count
    valid = max(1, min(valid, test - 1))
    return Cuts(
        *(
            (points["moment"][cut], points["draw"][cut]) if cut < count else None
            for cut in (valid, test)
        )
    )


def _nothing_to_split(config: PrepareConfig) -> str:
    if config.split == "time":
        return "--split time needs the reviews' times, and none has one; name their column with --column time=NAME"
    if config.split == "cold":
        return f"--core {config.core} leaves no user with reviews in both domains; lower it, or leave it out"
    return f"the column {config.split_column!r} puts no review in train"
