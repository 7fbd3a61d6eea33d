"""Matching auxiliary reviews with the target domain's, within one bucket of users.

Every auxiliary row is for training, so one that the target domain also has would give away a
held-out rating. A bucket marks each way in which a row matches, and tallies the evidence. From all
the tallies, overlap_rules.py decides which kinds of match mean the same review.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from raytrain.data.prepare.placeholders import Placeholders
from raytrain.data.prepare.work import AUXILIARY, PAIR, TARGET, StreamingReducer, is_shared_user
from raytrain.data.readers.scales import Scale

LEVELS = 11  # Ratings are compared across scales as levels from 0 to 10.
# A shorter text is a *phrase*. It may be a user's stock heading, such as "A film review by Sam".
FULL_TEXT_BYTES = 40
FULL_TEXT_TOKENS = 6

# The kinds of match, with the columns in which one user's two rows agree.
MATCH_COLUMNS = {
    "same_text": ["long_words_key"],
    "same_phrase": ["phrase_key"],
    "same_phrase_and_time": ["phrase_key", "time"],
    "same_phrase_and_rating": ["phrase_key", "rating"],
    "same_phrase_and_level": ["phrase_key", "level"],
    "same_id": ["id_key"],
    "same_id_and_time": ["id_key", "time"],
    "same_time_and_rating": ["time", "level"],
}
SAME_IN_ALL = "same_in_all"
"""One more kind: the same id, time and rating, and no two texts that differ."""

_COMPARISON_SCHEMA = {
    "level": pl.Int8,
    "same_text": pl.Boolean,
    "same_id_and_time": pl.Boolean,
    "auxiliary_level": pl.Int8,
    "ratings_agree": pl.Boolean,
    "is_alike": pl.Boolean,  # The ratings agree, and the texts don't differ.
    "same_time": pl.Boolean,  # Null if a time is missing.
    "pairs": pl.Int64,
    "kind": pl.String,
}


@dataclass(frozen=True)
class OverlapTally:
    """The evidence on whether two domains share reviews. It counts only users who are in both."""

    matches: Counter[str]
    """The number of auxiliary reviews that match in each way."""
    comparisons: pl.DataFrame
    """The number of `pairs` of one user's target and auxiliary rows with each outcome.

    `kind` is "id" for rows with the same item id, and "time" for rows with the same time and other
    ids. Each has a control, "id_control" and "time_control", that shows what chance does: the same
    target row beside another auxiliary row of its user. The outcomes are in _COMPARISON_SCHEMA.
    """
    ids: pl.DataFrame
    """For each `id_key`, the numbers of its `target` and `auxiliary` reviews."""
    possible_pairs: int
    """The sum over the users of their target reviews times their auxiliary reviews."""


@dataclass(frozen=True)
class OverlapMatcher:
    """Compares the two domains' rows. `scales` are the ranges of their ratings."""

    scales: Sequence[Scale]
    placeholders: Placeholders

    def match(
        self, versions: pl.DataFrame, merged: pl.DataFrame
    ) -> tuple[pl.DataFrame, OverlapTally]:
        """Return the auxiliary pairs that match, with a flag for each kind, and the tally.

        `versions` are a bucket's rows before repeats were merged, and `merged` those after.
        """
        target, auxiliary = self._by_domain(merged)
        if len(versions) > len(merged):
            matches = _find_matches(*self._by_domain(versions))
        else:
            matches = _find_matches(target, auxiliary)

        comparisons = [pl.DataFrame(schema=_COMPARISON_SCHEMA)]
        has_same_id = matches["same_id"].any()
        has_times = target["time"].count() and auxiliary["time"].count()
        if has_same_id or has_times:
            auxiliary = _with_control(auxiliary.join(matches, on=PAIR, maintain_order="left"))
        if has_same_id:
            same_id = _pair_up(target, auxiliary, "id_key")
            comparisons += _compare(same_id, "id")
            same_in_all = same_id.filter(_has_same_time("other") & _is_alike("other"))
            same_in_all = same_in_all.select("user_key", item_key="item_key_other")
            matches = matches.with_columns(**{SAME_IN_ALL: _occurs_in(matches, same_in_all, PAIR)})
        if has_times:
            same_time = _pair_up(_alone_at_its_time(target), _alone_at_its_time(auxiliary), "time")
            other_ids = same_time.filter(pl.col("id_key") != pl.col("id_key_other"))
            comparisons += _compare(other_ids, "time")

        kinds = [*MATCH_COLUMNS, SAME_IN_ALL]
        tally = OverlapTally(
            matches=Counter({kind: int(matches[kind].sum()) for kind in kinds}),
            comparisons=pl.concat(comparisons),
            ids=_count_ids(target, auxiliary),
            possible_pairs=_count_possible_pairs(target, auxiliary),
        )
        return matches.filter(pl.any_horizontal(kinds)), tally

    def _by_domain(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the shared users' target rows and their auxiliary rows, ready to compare."""
        is_target = pl.col("domain") == TARGET
        is_distinctive = self.placeholders.has_distinctive_text()
        is_full_text = (pl.col("text_size") >= FULL_TEXT_BYTES) & (
            pl.col("size") >= FULL_TEXT_TOKENS
        )
        target_level = _level(self.scales[TARGET])
        auxiliary_level = _level(self.scales[AUXILIARY])
        rows = rows.filter(is_shared_user()).select(
            *PAIR,
            "domain",
            "id_key",
            "time",
            "rating",
            level=pl.when(is_target).then(target_level).otherwise(auxiliary_level),
            own_words_key=pl.when(self.placeholders.has_own_text()).then("words_key"),
            long_words_key=pl.when(is_distinctive & is_full_text).then("words_key"),
            phrase_key=pl.when(is_distinctive & ~is_full_text).then("words_key"),
        )
        return rows.filter(is_target), rows.filter(~is_target)


class OverlapReducer:
    """Adds up the buckets' tallies."""

    def __init__(self) -> None:
        self._matches: Counter[str] = Counter()
        self._comparisons = StreamingReducer(_sum_comparisons)
        self._ids = StreamingReducer(_sum_ids)
        self._possible_pairs = 0

    def add(self, tally: OverlapTally) -> None:
        """Add one bucket's tally."""
        self._matches.update(tally.matches)
        self._comparisons.add(tally.comparisons)
        self._ids.add(tally.ids)
        self._possible_pairs += tally.possible_pairs

    def result(self) -> OverlapTally:
        """Return the tally of all the buckets."""
        comparisons = self._comparisons.result()
        return OverlapTally(self._matches, comparisons, self._ids.result(), self._possible_pairs)


def _level(scale: Scale) -> pl.Expr:
    span = (scale.high - scale.low) or 1
    level = (pl.col("rating") - scale.low) / span * (LEVELS - 1)
    return level.round().clip(0, LEVELS - 1).cast(pl.Int8)


def _find_matches(target: pl.DataFrame, auxiliary: pl.DataFrame) -> pl.DataFrame:
    """Return every auxiliary pair, and whether any of its versions matches in each way."""
    flags = {
        kind: _occurs_in(auxiliary, target, ["user_key", *columns])
        for kind, columns in MATCH_COLUMNS.items()
    }
    flagged = auxiliary.select(PAIR).with_columns(**flags, **{SAME_IN_ALL: False})
    return flagged.group_by(PAIR).agg(pl.all().any())


def _occurs_in(rows: pl.DataFrame, others: pl.DataFrame, columns: Sequence[str]) -> pl.Expr:
    """Return whether each of `rows` has the same values as one of `others`, none of them null."""
    if not all(rows[name].count() and others[name].count() for name in columns):
        return pl.lit(False)
    complete = others.select(columns).drop_nulls()
    return pl.lit(rows.select(columns).hash_rows().is_in(complete.hash_rows().implode()))


def _pair_up(target: pl.DataFrame, auxiliary: pl.DataFrame, column: str) -> pl.DataFrame:
    """Join each user's rows that agree in `column`. The auxiliary row's columns end in "_other"."""
    return target.join(auxiliary, on=["user_key", column], suffix="_other", coalesce=False)


def _with_control(auxiliary: pl.DataFrame) -> pl.DataFrame:
    """Give each row the values of its user's next row, and the last row those of the first.

    The rows must be sorted by user. A user's only row gets nulls.
    """
    row = pl.int_range(pl.len(), dtype=pl.Int64)
    user = pl.col("user_key")
    first_row = pl.when(user.ne_missing(user.shift(1))).then(row).forward_fill()
    next_row = pl.when(user.eq_missing(user.shift(-1))).then(row + 1).otherwise(first_row)
    other_row = pl.when(next_row != row).then(next_row)
    values = pl.col("time", "rating", "level", "own_words_key")
    return auxiliary.with_columns(values.gather(other_row).name.suffix("_control"))


def _alone_at_its_time(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.drop_nulls("time").unique(["user_key", "time"], keep="none")


def _has_same_time(suffix: str) -> pl.Expr:
    return pl.col("time") == pl.col(f"time_{suffix}")


def _ratings_agree(suffix: str) -> pl.Expr:
    is_equal = pl.col("rating") == pl.col(f"rating_{suffix}")
    is_close = (pl.col("level") - pl.col(f"level_{suffix}")).abs() <= 1
    return is_equal | is_close


def _is_alike(suffix: str) -> pl.Expr:
    texts_differ = pl.col("own_words_key") != pl.col(f"own_words_key_{suffix}")
    return _ratings_agree(suffix) & ~texts_differ.fill_null(False)


def _compare(pairs: pl.DataFrame, kind: str) -> list[pl.DataFrame]:
    """Count the outcomes of `pairs`, and those of their controls."""
    if pairs.is_empty():
        return []
    control = _count_outcomes(pairs, f"{kind}_control", "control")
    return [_count_outcomes(pairs, kind, "other"), control]


def _count_outcomes(pairs: pl.DataFrame, kind: str, suffix: str) -> pl.DataFrame:
    """Count the outcomes of comparing each target row with the columns that end in `suffix`."""
    outcomes = pairs.drop_nulls(f"level_{suffix}").select(
        "level",
        "same_text",
        "same_id_and_time",
        auxiliary_level=f"level_{suffix}",
        ratings_agree=_ratings_agree(suffix),
        is_alike=_is_alike(suffix),
        same_time=_has_same_time(suffix),
    )
    counts = outcomes.group_by(outcomes.columns).agg(pairs=pl.len().cast(pl.Int64))
    return counts.with_columns(kind=pl.lit(kind))


def _sum_comparisons(comparisons: pl.DataFrame) -> pl.DataFrame:
    return comparisons.group_by(pl.exclude("pairs")).agg(pl.sum("pairs"))


def _count_ids(target: pl.DataFrame, auxiliary: pl.DataFrame) -> pl.DataFrame:
    ids = pl.concat([target["id_key"], auxiliary["id_key"]]).to_numpy()
    distinct, index = np.unique(ids, return_inverse=True)
    in_target = np.bincount(index[: len(target)], minlength=len(distinct))
    in_auxiliary = np.bincount(index[len(target) :], minlength=len(distinct))
    return pl.DataFrame({"id_key": distinct, "target": in_target, "auxiliary": in_auxiliary})


def _sum_ids(ids: pl.DataFrame) -> pl.DataFrame:
    return ids.group_by("id_key").agg(pl.sum("target", "auxiliary"))


def _count_possible_pairs(target: pl.DataFrame, auxiliary: pl.DataFrame) -> int:
    """Both tables have the same users, so their counts by user line up."""
    _, target_reviews = np.unique(target["user_key"].to_numpy(), return_counts=True)
    _, auxiliary_reviews = np.unique(auxiliary["user_key"].to_numpy(), return_counts=True)
    return int(target_reviews @ auxiliary_reviews)
