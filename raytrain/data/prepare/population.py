"""The users and the items that have reviews."""

from dataclasses import dataclass

import polars as pl

from raytrain.data.prepare.work import StreamingReducer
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

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "UsersAndItems":
        """Describe one bucket's rows."""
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
        return cls(items, shared_users, users.group_by("domain").head(USER_SAMPLE))

    def reviews(self, domain: int) -> int:
        """Return the number of a domain's reviews."""
        return int(self.items.filter(domain=domain)["reviews"].sum())


def _sum_items(items: pl.DataFrame) -> pl.DataFrame:
    return items.group_by("item_key", "domain").agg(pl.sum("reviews"), pl.min("signature"))


class PopulationReducer:
    """Adds up the buckets' users and items."""

    def __init__(self) -> None:
        self._items = StreamingReducer(_sum_items)
        self._shared_users = 0
        self._some_users: list[pl.DataFrame] = []

    def add(self, bucket: UsersAndItems) -> None:
        """Add one bucket's."""
        self._items.add(bucket.items)
        self._shared_users += bucket.shared_users
        self._some_users.append(bucket.some_users)

    def result(self) -> UsersAndItems:
        """Return those of all the buckets."""
        return UsersAndItems(self._items.result(), self._shared_users, pl.concat(self._some_users))
