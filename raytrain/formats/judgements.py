"""Decisions that take the whole input, not one piece of it."""

from collections.abc import Mapping

import polars as pl
import pyarrow as pa

from raytrain.errors import RaytrainError
from raytrain.formats.plans import ANONYMOUS

BROKEN_SHARE = 0.01
BROKEN_ROWS = 10
ZERO_SHARE = 0.02
STRAY_RATING = "a rating of 0 among 1-5 stars"


def check_skipped(name: str, rows_read: int, skipped: pa.Table) -> None:
    """Raise if so many rows are broken that the input is probably misread.

    `rows_read` counts the sound rows: those returned and those that `where` left out.
    """
    broken = pl.DataFrame(skipped).filter(~pl.col("reason").is_in([ANONYMOUS, STRAY_RATING]))
    check_broken(name, rows_read + len(skipped), len(broken), broken)


def check_broken(name: str, total: int, broken: int, examples: pl.DataFrame) -> None:
    if broken > max(BROKEN_SHARE * total, min(BROKEN_ROWS, total // 3)):
        raise RaytrainError(
            f"{name}: {broken:,} of {total:,} rows are broken, too many to skip. {commonest_reason(examples)}. "
            "Mend the file, or check with `raytrain inspect` that the right columns are read"
        )


def commonest_reason(skipped: pl.DataFrame) -> str:
    reasons = skipped.group_by("reason", maintain_order=True).len()
    reason = reasons.sort("len", descending=True, maintain_order=True)["reason"][0]
    first = skipped.filter(pl.col("reason") == reason).row(0, named=True)
    return f"Mostly: {reason}, as at {first['place']} of {first['file']}: {first['content'][:120]!r}"


def stray_ratings(histogram: Mapping[float, int]) -> list[float]:
    """The ratings that lie off the input's scale, from the number of rows that have each: `[0.0]` or `[]`.

    Amazon's dumps hold a few zeros among whole stars from 1 to 5. A zero that is common, or lies on any other scale,
    is a rating.
    """
    zeros = histogram.get(0.0, 0)
    others = {rating for rating, count in histogram.items() if rating and count}
    is_stars = 5 in others and others <= {1, 2, 3, 4, 5}
    total = sum(histogram.values())
    return [0.0] if is_stars and 0 < zeros <= max(ZERO_SHARE * total, min(1, total // 5)) else []
