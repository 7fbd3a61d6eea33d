"""The k-core: what is left when users and items with fewer than K reviews are removed until none remains.

The only state is the set of items still standing. From it each bucket works out its own users, and answers with
its counts for the items. So the driver never holds the reviews.
"""

from functools import partial

import polars as pl

from raytrain.errors import RaytrainError
from raytrain.preparation.work import Fold, Work
from raytrain.runner import Runner
from raytrain.text import DOMAINS


def in_core(rows: pl.DataFrame, items: pl.DataFrame, core: int) -> pl.DataFrame:
    """The rows of standing items, by users who have `core` of them in that domain."""
    rows = rows.join(items.select("item_key"), on="item_key", how="semi", maintain_order="left")
    return rows.filter(pl.len().over("user_key", "domain") >= core)


def find_core(runner: Runner, work: Work, items: pl.DataFrame, core: int) -> pl.DataFrame:
    """The core's items, given all items with their numbers of `reviews`."""
    standing = _peel(runner, work, items, core)
    domains = items["domain"].unique().sort().to_list()
    if standing["domain"].n_unique() == len(domains):
        return items.join(standing, on="item_key", how="semi")
    emptied = next(domain for domain in domains if domain not in standing["domain"])
    what = "nothing" if len(domains) == 1 else f"nothing of the {DOMAINS[emptied]} domain"
    largest = _largest_core(runner, work, items, core, len(domains))
    advice = f"the largest that leaves something is --core {largest}"
    raise RaytrainError(
        f"--core {core} leaves {what}; {advice}{', which is no filter' if largest == 1 else ''}"
    )


def _peel(runner: Runner, work: Work, items: pl.DataFrame, core: int) -> pl.DataFrame:
    standing = items.select("item_key", "domain", "reviews").filter(pl.col("reviews") >= core)
    while len(standing):
        work.save("core", "items", standing.select("item_key").to_arrow())
        parts = runner.map(
            f"Finding the {core}-core", partial(_count, work, core), range(work.buckets)
        )
        counts = Fold(lambda rows: rows.group_by("item_key", "domain").agg(pl.sum("reviews"))).over(
            parts
        )
        work.discard("core")
        standing = counts.filter(pl.col("reviews") >= core)
        if len(standing) == len(counts):
            break
    return standing


def _count(work: Work, core: int, bucket: int) -> pl.DataFrame:
    rows = in_core(
        work.frame("merged", bucket, "user_key", "item_key", "domain"),
        work.frame("core", "items"),
        core,
    )
    return rows.group_by("item_key", "domain").agg(reviews=pl.len().cast(pl.Int64))


def _largest_core(runner: Runner, work: Work, items: pl.DataFrame, empty: int, domains: int) -> int:
    """By bisection. A core lies inside every smaller one, so each try starts from the last that left something."""
    filled, empty = 1, min(empty, len(items) + 1)
    while empty - filled > 1:
        core = (filled + empty) // 2
        standing = _peel(runner, work, items, core)
        if standing["domain"].n_unique() == domains:
            filled, items = core, standing
        else:
            empty = core
    return filled
