"""Decisions that take the whole input, not one piece of it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import polars as pl
import pyarrow as pa

from raytrain.errors import RaytrainError
from raytrain.formats.plans import ANONYMOUS

BROKEN_SHARE = 0.01
BROKEN_ROWS = 10
ZERO_SHARE = 0.02
STRAY_RATING = "a rating of 0 among 1-5 stars"

Examples = Mapping[str, dict[str, Any]]


def check_skipped(name: str, rows_read: int, skipped: pa.Table) -> None:
    """Raise if so many rows are broken that the input is probably misread.

    `rows_read` counts the sound rows: those returned and those that `where` left out.
    """
    check_reasons(name, rows_read, *count_reasons(skipped))


def count_reasons(skipped: pa.Table) -> tuple[Counter[str], Examples]:
    """The number of rows skipped for each reason, and the first of them."""
    rows = pl.DataFrame(skipped)
    examples = {
        row["reason"]: row
        for row in rows.unique("reason", keep="first", maintain_order=True).to_dicts()
    }
    return Counter(dict(rows.group_by("reason", maintain_order=True).len().iter_rows())), examples


def check_reasons(name: str, rows_read: int, reasons: Counter[str], examples: Examples) -> None:
    total = rows_read + reasons.total()
    broken = Counter(
        {
            reason: rows
            for reason, rows in reasons.items()
            if reason not in (ANONYMOUS, STRAY_RATING)
        }
    )
    if broken.total() > max(BROKEN_SHARE * total, min(BROKEN_ROWS, total // 3)):
        raise RaytrainError(
            f"{name}: {broken.total():,} of {total:,} rows are broken, too many to skip. "
            f"{commonest_reason(broken, examples)}. Mend the file, or choose other columns with --column"
        )


def commonest_reason(reasons: Counter[str], examples: Examples) -> str:
    [(reason, _)] = reasons.most_common(1)
    first = examples[reason]
    return (
        f"Mostly: {reason}, as at {first['place']} of {first['file']}: {first['content'][:120]!r}"
    )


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
