"""The figures that `inspect` gathers about reviews, in bounded memory."""

from collections import Counter

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.data.readers.scales import ANY_SCALE, Scale

EXACT_IDS = 2_000_000
WAITING_ROWS = 200_000
_STAR_RANGE = Scale(0.5, 5)


def outline(reviews: pa.Table) -> pl.DataFrame:
    """Return all that the statistics need of each review, in a few bytes."""
    return pl.DataFrame(reviews).select(
        pl.col("user", "item").hash(), "rating", "time", pl.col("text", "aspects").is_not_null()
    )


class DistinctIds:
    """Counts ids by their smallest hashes: exactly up to EXACT_IDS, and within 0.1% beyond."""

    def __init__(self) -> None:
        self._smallest = np.empty(0, np.uint64)
        self._waiting: list[np.ndarray] = []

    def add(self, hashes: np.ndarray) -> None:
        """Add some ids' hashes."""
        if len(self._smallest) > EXACT_IDS:
            hashes = hashes[hashes < self._smallest[-1]]
        self._waiting.append(hashes)
        if sum(map(len, self._waiting)) > EXACT_IDS // 4:
            self._merge()

    @property
    def is_estimate(self) -> bool:
        """Whether the ids are too many to count exactly."""
        self._merge()
        return len(self._smallest) > EXACT_IDS

    def count(self) -> int:
        """Return the number of distinct ids."""
        if self.is_estimate:
            return round(EXACT_IDS * 2**64 / int(self._smallest[-1]))
        return len(self._smallest)

    def _merge(self) -> None:
        merged = np.sort(np.concatenate([self._smallest, *self._waiting]))
        is_first = np.ones(len(merged), dtype=bool)
        is_first[1:] = merged[1:] != merged[:-1]
        self._smallest = merged[is_first][: EXACT_IDS + 1]
        self._waiting = []


class ReviewStatistics:
    """The users, items, filled columns and extreme times of the reviews that were added."""

    def __init__(self) -> None:
        self.users = DistinctIds()
        self.items = DistinctIds()
        self.filled: Counter[str] = Counter()
        self.times: list[int] = []

    def add(self, reviews: pl.DataFrame) -> None:
        """Add rows of `outline`."""
        self.users.add(reviews["user"].to_numpy())
        self.items.add(reviews["item"].to_numpy())
        times = reviews["time"].drop_nulls().to_numpy()
        self.filled.update({role: int(reviews[role].sum()) for role in ("text", "aspects")})
        self.filled["time"] += len(times)
        if len(times):
            self.times += [int(times.min()), int(times.max())]


class ScaleAwareCounter:
    """Gathers the statistics of the reviews on the scale, which is known only at the end.

    Rows whose rating is not 0.5 to 5 stars wait for that, for as long as they are few.
    """

    def __init__(self, given_scale: Scale | None) -> None:
        self._given_scale = given_scale
        self._statistics = ReviewStatistics()
        self._waiting: list[pl.DataFrame] = []
        self._counted_extremes: list[pl.DataFrame] = []

    def add(self, reviews: pl.DataFrame) -> None:
        """Add rows of `outline`."""
        if self._given_scale:
            self._count(reviews.filter(self._given_scale.contains()))
            return
        self._count(reviews.filter(_STAR_RANGE.contains()))
        unusual = reviews.filter(ANY_SCALE.contains() & ~_STAR_RANGE.contains())
        self._waiting.append(unusual)
        if sum(map(len, self._waiting)) > WAITING_ROWS:
            self._count(pl.concat(self._waiting))
            self._waiting = []

    def finish(self, kept_range: Scale) -> ReviewStatistics | None:
        """Return the statistics, or None if rows outside `kept_range` were counted already."""
        for extremes in self._counted_extremes:
            if len(extremes.filter(~kept_range.contains())):
                return None
        if self._waiting:
            self._count(pl.concat(self._waiting).filter(kept_range.contains()))
        return self._statistics

    def _count(self, reviews: pl.DataFrame) -> None:
        self._statistics.add(reviews)
        extremes = pl.min("rating").append(pl.max("rating"))
        self._counted_extremes.append(reviews.select(extremes))
