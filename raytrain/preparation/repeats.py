"""Merging repeated (user, item) rows. All of a user's rows meet in one bucket, so no other bucket is involved."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import polars as pl

from raytrain import keys
from raytrain.preparation.work import Fold, Work
from raytrain.runner import Runner

PAIR = ("user_key", "item_key")
USER_SAMPLE = 200


@dataclass(frozen=True)
class Merged:
    items: pl.DataFrame  # item_key, domain, reviews, signature
    shared_users: int
    some_users: pl.DataFrame  # user, user_key, domain
    checksum: int  # Of the rows, in any order and whatever their split.


def merge_repeats(runner: Runner, work: Work, strays: Sequence[list[float]]) -> Merged:
    """`strays` are each domain's ratings whose rows are left out first."""
    items = Fold(
        lambda rows: rows.group_by("item_key", "domain").agg(pl.sum("reviews"), pl.min("signature"))
    )
    shared, checksum, users = 0, 0, []
    for part in runner.map("Merging repeats", partial(_merge, work, strays), range(work.buckets)):
        items.add(part.items)
        shared += part.shared_users
        checksum ^= part.checksum
        users.append(part.some_users)
    work.discard("keys", "zeros")
    return Merged(items.result(), shared, pl.concat(users), checksum)


def is_shared() -> pl.Expr:
    """Whether a row's user has reviews in both domains."""
    return pl.min("domain").over("user_key") != pl.max("domain").over("user_key")


def _merge(work: Work, strays: Sequence[list[float]], bucket: int) -> Merged:
    rows = pl.DataFrame(work.receive("keys", work.pieces, bucket)).rename({"sender": "piece"})
    for domain, ratings in enumerate(strays):
        rows = rows.remove((pl.col("domain") == domain) & pl.col("rating").is_in(ratings))
    # The latest wins, and equal times go by content. Only rows without a time go by their order in the input.
    position = pl.when(pl.col("time").is_null()).then(pl.int_range(pl.len()))
    rows = rows.sort(
        *PAIR, "time", position, "rating", "text_size", "text_key", "aspects_key", "split"
    )
    rows = rows.filter(pl.any_horizontal(pl.col(*PAIR).ne_missing(pl.col(*PAIR).shift(-1))))
    work.save("merged", bucket, rows.to_arrow())

    # An item's signature is the min-hash of its reviewers: variants of one product have the same.
    signature = pl.Series(keys.draw(rows["user_key"].to_numpy(), 0, "signature"))
    items = (
        rows.select("item_key", "domain", signature=signature)
        .group_by("item_key", "domain")
        .agg(pl.min("signature"), reviews=pl.len().cast(pl.Int64))
    )
    users = rows.select("user", "user_key", "domain").unique(
        ["user_key", "domain"], maintain_order=True
    )
    shared = len(users) - users["user_key"].n_unique()
    content = rows.select(
        "item_key",
        pl.col("time").fill_null(0),
        "text_size",
        (pl.col("rating") * 1e4).cast(pl.Int64),
    )
    row_keys = reduce(
        keys.mix,
        (column.to_numpy().astype(np.uint64) for column in content),
        rows["user_key"].to_numpy(),
    )
    return Merged(
        items,
        shared,
        users.group_by("domain").head(USER_SAMPLE),
        int(np.bitwise_xor.reduce(row_keys)),
    )
