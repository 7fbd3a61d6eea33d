"""Signs that an input's ids have been changed or mixed up."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from raytrain.data.schema import Source

SAMPLE_IDS = 2000
_INTEGER = r"^-?(0|[1-9]\d*)$"
_FLOAT = r"^-?(0|[1-9]\d*)\.0+$"


def _no_ids() -> pl.Series:
    return pl.Series("id", [], pl.String)


@dataclass(frozen=True)
class NumericIds:
    """Samples of the ids that are whole numbers, by their spelling: `7`, or `7.0` as in pandas.

    A sample holds the numbers with the smallest hashes, so it doesn't depend on the rows' order.
    Both samples spell their numbers without a fraction.
    """

    integers: pl.Series = field(default_factory=_no_ids)
    floats: pl.Series = field(default_factory=_no_ids)

    @classmethod
    def of(cls, ids: pl.Series) -> "NumericIds":
        """Sample a column of ids."""
        integers, floats = _by_spelling(ids)
        return cls(_sample(integers), _sample(floats))

    def merge(self, other: "NumericIds") -> "NumericIds":
        """Return the samples of both parts' ids together."""
        integers = pl.concat([self.integers, other.integers]).unique()
        floats = pl.concat([self.floats, other.floats]).unique()
        return NumericIds(_sample(integers), _sample(floats))

    def find_spelt_twice(self, sources: Iterable[Source], role: str) -> str | None:
        """Return a number that the `role` column of `sources` spells in both ways, if any.

        The sources are read again only if both spellings occur and the samples can't tell.
        """
        if self.integers.is_empty() or self.floats.is_empty():
            return None
        found = self._first_match(self.integers, self.floats)
        if found or max(len(self.integers), len(self.floats)) < SAMPLE_IDS:
            return found
        for source in sources:
            for piece in source.pieces():
                ids = pl.Series(piece.read().reviews[role])
                if found := self._first_match(*_by_spelling(ids)):
                    return found
        return None

    def _first_match(self, integers: pl.Series, floats: pl.Series) -> str | None:
        matches = set(self.floats).intersection(integers) | set(self.integers).intersection(floats)
        return min(matches, default=None)


def without_zero_fraction(ids: pl.Series) -> pl.Series:
    """Spell `7.0` as `7`, and leave other ids as they are."""
    return ids.str.replace(r"^(-?\d+)\.0+$", "${1}")


def count_swapped_amazon_ids(reviews: pl.DataFrame) -> int:
    """Count the rows whose user looks like an Amazon product, and whose item like a reviewer."""
    user = pl.col("user")
    item = pl.col("item")
    candidates = reviews.select("user", "item").filter(item.str.starts_with("A"))
    has_asin = user.str.contains(r"^B[0-9A-Z]{9}$") & item.str.contains(r"^A[0-9A-Z]{8,}(_\d+)*$")
    # Any shop's customer number may look like an ISBN, so the other id has to be more typical.
    has_isbn = (
        user.str.contains(r"^\d{7,9}[\dX]$")
        & item.str.contains(r"^A[0-9A-Z]{11,}(_\d+)*$")
        & item.str.contains(r"^A.*[A-Z]")
    )
    return len(candidates.filter(has_asin | has_isbn))


def _by_spelling(ids: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the distinct numbers that are spelt as integers, and those spelt as floats."""
    begins_as_number = ids < ":"  # The digits and the minus sign sort before the colon.
    distinct = ids.rename("id").filter(begins_as_number).unique()
    integers = distinct.filter(distinct.str.contains(_INTEGER))
    floats = distinct.filter(distinct.str.contains(_FLOAT))
    return integers, without_zero_fraction(floats).unique()


def _sample(ids: pl.Series) -> pl.Series:
    return ids.to_frame().bottom_k(SAMPLE_IDS, by=pl.col("id").hash()).to_series()
