"""The small summary of a piece from which an input is checked. Tallies add up in any order."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import polars as pl
import pyarrow as pa

from raytrain.data.readers.ids import NumericIds, count_swapped_amazon_ids
from raytrain.data.readers.plans import ORDINARY_REASONS
from raytrain.data.readers.scales import ANY_SCALE, Histogram, Scale, histogram_of
from raytrain.data.schema import ReviewBatch

ID_ROLES = ("user", "item")


@dataclass
class SkippedRows:
    """The number of rows skipped for each reason, and the first of them."""

    reasons: Counter[str] = field(default_factory=Counter)
    examples: dict[str, dict[str, Any]] = field(default_factory=dict)
    positions: dict[str, int] = field(default_factory=dict)
    """For each reason, the number of the piece that its example is from."""

    @classmethod
    def of(cls, skipped: pa.Table, position: int = 0) -> "SkippedRows":
        """Count a table in SKIPPED_SCHEMA. `position` is its piece's number."""
        rows = pl.DataFrame(skipped)
        counts = rows.group_by("reason", maintain_order=True).len()
        firsts = rows.unique("reason", keep="first", maintain_order=True)
        examples = {row["reason"]: row for row in firsts.to_dicts()}
        return cls(Counter(dict(counts.iter_rows())), examples, dict.fromkeys(examples, position))

    def add(self, other: "SkippedRows") -> None:
        """Add another piece's rows, and keep the earlier example of each reason."""
        self.reasons.update(other.reasons)
        for reason, position in other.positions.items():
            if reason not in self.positions or position < self.positions[reason]:
                self.positions[reason] = position
                self.examples[reason] = other.examples[reason]

    def broken(self) -> Counter[str]:
        """Return the counts of the reasons which suggest that the file is misread."""
        reasons = self.reasons.items()
        return Counter({reason: rows for reason, rows in reasons if reason not in ORDINARY_REASONS})

    def describe_commonest(self, reasons: Counter[str]) -> str:
        """Return a sentence on the commonest of `reasons`, with its first row."""
        reason = max(sorted(reasons), key=reasons.__getitem__)
        row = self.examples[reason]
        return f"Mostly: {reason}, as at {row['place']} of {row['file']}: {row['content'][:120]!r}"


@dataclass
class RowCounts:
    """What some pieces of one source held."""

    pieces: int = 0
    reviews: int = 0
    """Rows that were read without fault, whatever their rating."""
    filtered: int = 0
    swapped: int = 0
    skipped: SkippedRows = field(default_factory=SkippedRows)
    ratings: Histogram = field(default_factory=Counter)
    """Leaves out the ratings that are off a given scale, or too large for any."""

    def add(self, other: "RowCounts") -> None:
        """Add the counts of more pieces."""
        self.pieces += other.pieces
        self.reviews += other.reviews
        self.filtered += other.filtered
        self.swapped += other.swapped
        self.skipped.add(other.skipped)
        self.ratings.update(other.ratings)


@dataclass(frozen=True)
class PieceTally:
    """All that the checks need to know about one piece."""

    counts: RowCounts
    ids: dict[str, NumericIds]
    """By role."""

    @classmethod
    def of(cls, batch: ReviewBatch, position: int, scale: Scale | None) -> "PieceTally":
        """Tally the piece with the number `position`. `scale` is the one that the user gave."""
        reviews = pl.DataFrame(batch.reviews.select(["user", "item", "rating"]))
        ratings = reviews.select("rating").filter((scale or ANY_SCALE).contains())
        counts = RowCounts(
            pieces=1,
            reviews=len(reviews),
            filtered=batch.filtered,
            swapped=count_swapped_amazon_ids(reviews),
            skipped=SkippedRows.of(batch.skipped, position),
            ratings=histogram_of(ratings.to_series()),
        )
        return cls(counts, {role: NumericIds.of(reviews[role]) for role in ID_ROLES})
