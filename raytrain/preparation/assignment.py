"""Writing DATA/reviews, and telling each piece the split of each of its rows."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from raytrain import keys
from raytrain.folders import bucket_name
from raytrain.preparation.digest import digest
from raytrain.preparation.repeats import is_shared
from raytrain.preparation.splits import Cuts
from raytrain.preparation.work import SPLITS, TEST, TRAIN, Fold, Work
from raytrain.runner import Runner
from raytrain.storage import Place
from raytrain.text import DOMAINS


@dataclass(frozen=True)
class Assigned:
    totals: pl.DataFrame  # A row for each domain.
    all_items: pl.DataFrame
    digests: list[str]

    def items(self, *, trained: bool = True) -> pl.DataFrame:
        """As in items.parquet: those with a train or a valid row, or the others."""
        return self.all_items.filter(trained=trained).drop("trained")


def _distinct(items: pl.DataFrame) -> pl.DataFrame:
    return (
        items.group_by("key")
        .agg(pl.first("item", "domain"), pl.any("trained"))
        .select(items.columns)
    )


def assign(runner: Runner, work: Work, cuts: Cuts, result: Place) -> Assigned:
    items, totals, digests = Fold(_distinct), [], []
    for part in runner.map(
        "Writing reviews", partial(_assign, work, cuts, result), range(work.buckets)
    ):
        items.add(part.all_items)
        totals.append(part.totals)
        digests += part.digests
    work.discard("lined")
    summed = (
        pl.concat(totals)
        .group_by("domain")
        .agg(
            pl.exclude("low", "high", "lowest", "highest").sum(),
            pl.min("low", "lowest"),
            pl.max("high", "highest"),
        )
    )
    return Assigned(summed.sort("domain"), items.result().sort("key"), sorted(digests))


def _assign(work: Work, cuts: Cuts, result: Place, bucket: int) -> Assigned:
    rows = work.frame("lined", bucket).with_columns(split=cuts.split())
    reviews = rows.select(
        "user",
        "item",
        "rating",
        split=pl.Series(SPLITS).gather(rows["split"]),
        domain=pl.Series(DOMAINS).gather(rows["domain"]),
        time="time",
    )
    (result / "reviews" / f"{bucket_name(bucket)}.parquet").write_parquet(reviews.to_arrow())

    work.save(
        "assigned",
        bucket,
        rows.select("user", "user_key", "item_key", "rating", "split", "copy_of").to_arrow(),
    )
    key = keys.mix(rows["user_key"].to_numpy(), rows["item_key"].to_numpy())
    notices = rows.select("row", "domain", "rating", "split", key=key).with_row_index("position")
    work.send("notices", bucket, notices.to_arrow(), rows["piece"].to_numpy(), len(work.pieces))

    return Assigned(
        _totals(rows),
        _distinct(rows.select("item", "domain", key="item_key", trained=pl.col("split") != TEST)),
        [
            digest(
                rows.select(
                    "user_key", "item_key", "rating", "split", pl.col("time").fill_null(0)
                ).to_arrow()
            )
        ],
    )


def _totals(rows: pl.DataFrame) -> pl.DataFrame:
    split, users = pl.col("split"), pl.col("user_key")
    seen = pl.col("rating").filter(split != TEST)
    counts = {name: (split == code).sum() for code, name in enumerate(SPLITS)} | {
        "copies": pl.sum("copy"),
        "users": users.n_unique(),
        "shared_users": users.filter("shared").n_unique(),
        "training_size": pl.col("size").filter(split == TRAIN).cast(pl.Int64).sum(),
    }
    whole = {name: count.cast(pl.Int64) for name, count in counts.items()}
    return (
        rows.with_columns(shared=is_shared())
        .group_by("domain")
        .agg(
            **whole,
            low=seen.min(),
            high=seen.max(),
            lowest=pl.min("rating"),
            highest=pl.max("rating"),
        )
    )
