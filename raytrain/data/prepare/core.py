"""The k-core: what is left once no user or item has fewer than K reviews.

The only state is the set of remaining items. From it each bucket works out its own remaining users,
and answers with its counts for the items. So the driver never holds the reviews.
"""

from dataclasses import dataclass
from functools import partial

import polars as pl
import pyarrow as pa

from raytrain.data.prepare.store import StageStore
from raytrain.data.prepare.work import StreamingReducer
from raytrain.distributed.stages import Engine, Output, Stage, read_tasks
from raytrain.errors import RaytrainError, argument
from raytrain.text import DOMAINS


def in_core(rows: pl.DataFrame, items: pl.DataFrame, core: int) -> pl.DataFrame:
    """Return the rows of `items` whose user has at least `core` of them in that domain."""
    rows = rows.join(items.select("item_key"), on="item_key", how="semi", maintain_order="left")
    return rows.filter(pl.len().over("user_key", "domain") >= core)


def find_core(engine: Engine, store: StageStore, kind: str, core: int) -> None:
    """Save those of the merged items that are in the core. The merged rows are in `kind`."""
    items = store.frame("items", "merged")
    search = _CoreSearch(engine, store, kind)
    remaining = search.peel(items, core)
    domains = items["domain"].unique().sort().to_list()
    emptied = [domain for domain in domains if domain not in remaining["domain"]]
    if not emptied:
        store.save("items", "core", items.join(remaining, on="item_key", how="semi").to_arrow())
        return

    what = "nothing" if len(domains) == 1 else f"nothing of the {DOMAINS[emptied[0]]} domain"
    largest = search.largest_core(items, too_large=core)
    remark = ", which is no filter" if largest == 1 else ""
    raise RaytrainError(
        f"{argument('core', core)} leaves {what}; "
        f"the largest that leaves something is {argument('core', largest)}{remark}"
    )


@dataclass(frozen=True)
class _CoreSearch:
    engine: Engine
    store: StageStore
    kind: str

    def peel(self, items: pl.DataFrame, core: int) -> pl.DataFrame:
        """Remove items with too few reviews, round by round, and return those that remain."""
        remaining = items.select("item_key", "domain", "reviews").filter(pl.col("reviews") >= core)
        while len(remaining):
            counts = self._count_reviews(remaining, core)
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

    def _count_reviews(self, items: pl.DataFrame, core: int) -> pl.DataFrame:
        """Count the reviews of `items` by the users who have `core` reviews among them."""
        name = f"{core}-{len(items)}"  # No two rounds share it.
        self.store.save("core-round", name, items.select("item_key").to_arrow())
        counts = StreamingReducer(_sum_reviews)
        buckets = read_tasks(partial(_load_pairs, self.store, self.kind), range(self.store.buckets))
        keep = partial(_keep_core, self.store, name, core)
        self.engine.run(Stage.read("find_core", buckets).map(keep, on_report=counts.add))
        self.store.discard("core-round")
        return counts.result()


def _load_pairs(store: StageStore, kind: str, bucket: int) -> pa.Table:
    return store.load(kind, bucket).select(["user_key", "item_key", "domain"])


def _keep_core(store: StageStore, name: str, core: int, bucket: int, pairs: pa.Table) -> Output:
    rows = in_core(pl.DataFrame(pairs), store.frame("core-round", name), core)
    counts = rows.group_by("item_key", "domain").agg(reviews=pl.len().cast(pl.Int64))
    return Output(rows.to_arrow(), counts)


def _sum_reviews(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.group_by("item_key", "domain").agg(pl.sum("reviews"))
