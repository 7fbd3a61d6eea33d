"""Texts and times that so many users have that they say nothing about which review a row is."""

from dataclasses import dataclass

import polars as pl

SAMPLE_ROWS = 5000
LONG_TEXT_BYTES = 16  # A user may well write a shorter text, such as "Great price", twice.
_LEAST_USERS = 10
_LONG_TEXT_SHARE = 0.005
_OTHER_SHARE = 0.05


@dataclass(frozen=True)
class Placeholders:
    """Values such as "No review was written", or the date of an export in every row."""

    text_keys: tuple[int, ...] = ()
    times: tuple[int, ...] = ()

    @classmethod
    def find(cls, samples: list[pl.DataFrame]) -> "Placeholders":
        """Find them in each domain's sample from `sample_rows`."""
        size = pl.col("text_size")
        text_keys: list[int] = []
        times: list[int] = []
        for sample in samples:
            text_keys += _frequent(sample, "text_key", size >= LONG_TEXT_BYTES, _LONG_TEXT_SHARE)
            text_keys += _frequent(sample, "text_key", size > 0, _OTHER_SHARE)
            times += _frequent(sample, "time", pl.col("time").is_not_null(), _OTHER_SHARE)
        return cls(tuple(text_keys), tuple(times))

    def has_own_text(self) -> pl.Expr:
        """Return whether each row has a text that is no placeholder."""
        keys = pl.Series(self.text_keys, dtype=pl.UInt64).implode()
        return (pl.col("text_size") > 0) & ~pl.col("text_key").is_in(keys)

    def has_distinctive_text(self) -> pl.Expr:
        """Return whether each row has a text that its user would not write twice."""
        return self.has_own_text() & (pl.col("text_size") >= LONG_TEXT_BYTES)

    def has_own_time(self) -> pl.Expr:
        """Return whether each row has a time that is no placeholder."""
        times = pl.Series(self.times, dtype=pl.Int64).implode()
        return pl.col("time").is_not_null() & ~pl.col("time").is_in(times)


def sample_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Return a sample that depends only on the rows' content. A sample of samples is the same."""
    sample_hash = (
        pl.col("user_key").hash(1)
        ^ pl.col("item_key").hash(2)
        ^ pl.col("text_key").hash(3)
        ^ pl.col("time").hash(4)
    )
    columns = rows.select("user_key", "item_key", "text_key", "text_size", "time")
    return columns.bottom_k(SAMPLE_ROWS, by=sample_hash)


def _frequent(sample: pl.DataFrame, column: str, among: pl.Expr, share: float) -> list[int]:
    """Return the values of `column` whose users number at least `share` of the sample's rows."""
    users = sample.filter(among).group_by(column).agg(users=pl.n_unique("user_key"))
    frequent = users.filter(pl.col("users") >= max(_LEAST_USERS, share * len(sample)))
    return frequent[column].sort().to_list()
