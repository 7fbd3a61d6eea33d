"""Writing DATA/reviews, and telling each piece which of its rows are for training."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from raytrain import keys
from raytrain.preparation.digest import digest
from raytrain.preparation.repeats import is_shared
from raytrain.preparation.splits import Cuts
from raytrain.preparation.work import SPLITS, TEST, TRAIN, VALID, Fold, Work, bucket_name
from raytrain.runner import Runner
from raytrain.storage import Place
from raytrain.text import DOMAINS


@dataclass(frozen=True)
class Assigned:
    totals: pl.DataFrame  # A row for each domain.
    items: pl.DataFrame  # As in items.parquet.
    digests: list[str]


def assign(runner: Runner, work: Work, cuts: Cuts, result: Place) -> Assigned:
    items, totals, digests = Fold(lambda rows: rows.unique("key")), [], []
    for part in runner.map("Writing reviews", partial(_assign, work, cuts, result), range(work.buckets)):
        items.add(part.items)
        totals.append(part.totals)
        digests += part.digests
    work.discard("lined")
    summed = pl.concat(totals).group_by("domain").agg(pl.exclude("low", "high").sum(), pl.min("low"), pl.max("high"))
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

    kept = rows.filter(pl.col("split") != TEST).with_columns(valid=pl.col("split") == VALID)
    work.save("kept", bucket, kept.select("user", "user_key", "item_key", "rating", "valid").to_arrow())
    key = keys.mix(kept["user_key"].to_numpy(), kept["item_key"].to_numpy())
    notices = kept.select("row", "domain", "rating", "valid", key=key).with_row_index("position")
    work.send("notices", bucket, notices.to_arrow(), kept["piece"].to_numpy(), len(work.pieces))

    return Assigned(
        _totals(rows),
        kept.select("item", "domain", key="item_key").unique("key"),
        [digest(rows.select("user_key", "item_key", "rating", "split", pl.col("time").fill_null(0)).to_arrow())],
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
    return rows.with_columns(shared=is_shared()).group_by("domain").agg(**whole, low=seen.min(), high=seen.max())
