"""The k-core: what is left once no user or item has fewer than K reviews.

The only state is the set of remaining items. From it each bucket works out its own remaining users,
and answers with its counts for the items. So the driver never holds the reviews.
"""

from dataclasses import dataclass
from functools import partial

import polars as pl

from raytrain.data.prepare.repeats import MergedRows
from raytrain.data.prepare.work import StageStore, StreamingReducer
from raytrain.distributed.runner import Runner
from raytrain.errors import RaytrainError, argument
from raytrain.text import DOMAINS


def in_core(rows: pl.DataFrame, items: pl.DataFrame, core: int) -> pl.DataFrame:
    """Return the rows of `items` whose user has at least `core` of them in that domain."""
    rows = rows.join(items.select("item_key"), on="item_key", how="semi", maintain_order="left")
    return rows.filter(pl.len().over("user_key", "domain") >= core)


def find_core(runner: Runner, store: StageStore, merged: MergedRows, core: int) -> pl.DataFrame:
    """Return the rows of `merged.population.items` that are in the core."""
    items = merged.population.items
    search = _CoreSearch(runner, store, merged.stage)
    remaining = search.peel(items, core)
    domains = items["domain"].unique().sort().to_list()
    emptied = [domain for domain in domains if domain not in remaining["domain"]]
    if not emptied:
        return items.join(remaining, on="item_key", how="semi")

    what = "nothing" if len(domains) == 1 else f"nothing of the {DOMAINS[emptied[0]]} domain"
    largest = search.largest_core(items, too_large=core)
    remark = ", which is no filter" if largest == 1 else ""
    raise RaytrainError(
        f"{argument('core', core)} leaves {what}; "
        f"the largest that leaves something is {argument('core', largest)}{remark}"
    )


@dataclass(frozen=True)
class _CoreSearch:
    runner: Runner
    store: StageStore
    stage: str

    def peel(self, items: pl.DataFrame, core: int) -> pl.DataFrame:
        """Remove items with too few reviews, round by round, and return those that remain."""
        remaining = items.select("item_key", "domain", "reviews").filter(pl.col("reviews") >= core)
        count = partial(_count_reviews, self.store, self.stage, core)
        while len(remaining):
            self.store.save("core", "items", remaining.select("item_key").to_arrow())
            parts = self.runner.map(f"Finding the {core}-core", count, range(self.store.buckets))
            counts = StreamingReducer(_sum_reviews).over(parts)
            self.store.discard("core")
            remaining = counts.filter(pl.col("reviews") >= core)
            if len(remaining) == len(counts):
                break
        return remaining

    def largest_core(self, items: pl.DataFrame, too_large: int) -> int:
        """Find by bisection the largest K whose core has something of every domain."""
        domains = items["domain"].n_unique()
        largest = 1
        too_large = min(too_large, len(items) + 1)
        while too_large - largest > 1:
            core = (largest + too_large) // 2
            remaining = self.peel(items, core)
            if remaining["domain"].n_unique() == domains:
                largest = core
                items = remaining  # Every larger core lies inside this one.
            else:
                too_large = core
        return largest


def _count_reviews(store: StageStore, stage: str, core: int, bucket: int) -> pl.DataFrame:
    rows = store.frame(stage, bucket, "user_key", "item_key", "domain")
    rows = in_core(rows, store.frame("core", "items"), core)
    return rows.group_by("item_key", "domain").agg(reviews=pl.len().cast(pl.Int64))


def _sum_reviews(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.group_by("item_key", "domain").agg(pl.sum("reviews"))
