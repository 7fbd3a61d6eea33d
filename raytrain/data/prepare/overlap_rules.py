"""Deciding which kinds of match between the two domains mean the same review.

Two catalogues may both number their items from 1, and a user may rate two things alike on one day.
So weak kinds of match count only if they agree far more often than their controls do.
"""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from raytrain.data.prepare.overlap import LEVELS, SAME_IN_ALL, OverlapTally

_LOG_SIGNIFICANCE = math.log(1e-4)
_FEW_PAIRS = 20


@dataclass(frozen=True)
class _Proportion:
    """How many of some pairs have a property."""

    hits: int
    pairs: int

    @classmethod
    def of(cls, comparisons: pl.DataFrame, outcome: str | pl.Expr) -> "_Proportion":
        return cls(_count(comparisons.filter(outcome)), _count(comparisons))

    @property
    def share(self) -> float:
        return self.hits / max(self.pairs, 1)

    @property
    def smoothed_share(self) -> float:
        """The share by Laplace's rule, which is never 0 or 1."""
        return (self.hits + 1) / (self.pairs + 2)

    def is_above(self, chance: float) -> bool:
        """Return whether the share is significantly above `chance`, by the Chernoff bound."""
        if self.share <= chance:
            return False
        log_bound = self.hits * math.log(chance / self.share)
        if self.share < 1:
            log_bound += (self.pairs - self.hits) * math.log((1 - chance) / (1 - self.share))
        return log_bound < _LOG_SIGNIFICANCE


def choose_matches(tally: OverlapTally) -> list[str]:
    """Return the kinds of match whose auxiliary rows must be removed, of those that occur."""
    kinds = ["same_text", "same_phrase_and_time"]
    if _phrases_are_reviews(tally):
        kinds.append("same_phrase")
    is_proven = pl.col("same_text")
    time_kind = _choose_time_match(tally)
    if time_kind == "same_id_and_time":
        is_proven |= pl.col("same_id_and_time")
    elif time_kind == SAME_IN_ALL:
        is_proven |= pl.col("same_time").fill_null(False) & pl.col("is_alike")
    if time_kind:
        kinds.append(time_kind)
    if _equal_ids_are_same_items(tally, is_proven):
        kinds.append("same_id")
    if _ids_were_changed(tally):
        kinds.append("same_time_and_rating")
    return [kind for kind in kinds if tally.matches[kind]]


def _phrases_are_reviews(tally: OverlapTally) -> bool:
    """Return whether a phrase that a user has in both domains comes with the same rating too."""
    agreeing = max(tally.matches["same_phrase_and_rating"], tally.matches["same_phrase_and_level"])
    return agreeing >= 0.9 * tally.matches["same_phrase"]


def _choose_time_match(tally: OverlapTally) -> str | None:
    """Return how much more than the item id and the time must match, given how coarse times are."""
    matched = _Proportion.of(_of_kind(tally, "id").drop_nulls("same_time"), "same_time")
    control = _Proportion.of(_of_kind(tally, "id_control").drop_nulls("same_time"), "same_time")
    if not control.hits or matched.is_above(control.smoothed_share):
        return "same_id_and_time"
    times_are_coarse = control.hits >= 5 and control.share >= 0.05
    return None if times_are_coarse else SAME_IN_ALL


def _equal_ids_are_same_items(tally: OverlapTally, is_proven: pl.Expr) -> bool:
    """Judge the pairs that have the same user and item id, and no stronger evidence."""
    coinciding = _of_kind(tally, "id")
    proven = _Proportion.of(coinciding, is_proven)
    if proven.share >= 0.9:
        return True
    unproven = coinciding.filter(~is_proven)
    if unproven.is_empty():
        return False
    control = _of_kind(tally, "id_control")
    agreement = _Proportion.of(unproven, "ratings_agree")
    chance = _chance_of_agreement(unproven, control)
    if agreement.is_above(chance) and _gain(agreement.share, chance) >= 0.2:
        return True
    levels = _level_table(unproven)
    if _ratings_are_related(levels, _level_table(control)):
        return True

    # Ratings that are few or all alike prove nothing, but the number of coinciding pairs may.
    common_ids = tally.ids.filter(pl.min_horizontal("target", "auxiliary") > 0)
    most_possible = min(common_ids["target"].sum(), common_ids["auxiliary"].sum())
    is_contained = proven.pairs >= most_possible
    if not is_contained and agreement.pairs < 4 * _expected_coincidences(tally):
        return False
    are_all_alike = chance >= 0.9 or (agreement.pairs >= 5 and _is_constant(levels))
    ratings_fit = are_all_alike or _gain(agreement.share, chance) >= 0.5
    is_stray_item = agreement.pairs < _FEW_PAIRS and _share_of_common_ids(tally) < 0.5
    return ratings_fit or is_stray_item or proven.share >= 0.5


def _ids_were_changed(tally: OverlapTally) -> bool:
    """Return whether a user's rows with the same time are all but always the same review."""
    matched = _Proportion.of(_of_kind(tally, "time"), "is_alike")
    control = _Proportion.of(_of_kind(tally, "time_control"), "ratings_agree")
    return matched.share >= 0.98 and matched.is_above(control.smoothed_share)


def _chance_of_agreement(pairs: pl.DataFrame, control: pl.DataFrame) -> float:
    """Return how often the ratings of different items would agree.

    The control allows for users who rate everything alike. It lacks the users with one review, so
    the agreement of independent ratings is a floor.
    """
    table = _level_table(pairs)
    independent = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum() ** 2
    levels = np.arange(LEVELS)
    is_close = np.abs(levels[:, None] - levels) <= 1
    floor = float(independent[is_close].sum())
    within_users = _Proportion.of(control, "ratings_agree").share
    return min(max(floor, within_users, 0.01), 1)


def _ratings_are_related(table: NDArray[np.float64], control: NDArray[np.float64]) -> bool:
    """Return whether one rating tells the other, as on another scale or in an earlier version."""
    pairs = table.sum()
    correlation = abs(_correlation(table))
    chance = max(_correlation(control), 0)
    # Fisher's z for the difference of two correlations.
    z_score = (math.atanh(correlation) - math.atanh(chance)) * math.sqrt(max(pairs - 3, 0) / 2)
    if z_score >= 4 and _gain(correlation, chance) >= 0.3:
        return True
    by_majority = table.sum(axis=1).max() / pairs
    chance = max(_predictability(control), by_majority)
    return pairs >= 50 and chance < 0.9 and _gain(_predictability(table), chance) >= 0.6


def _correlation(table: NDArray[np.float64]) -> float:
    """Return Pearson's correlation of the two levels, kept short of -1 and 1."""
    if _is_constant(table):
        return 0
    levels = np.indices(table.shape).reshape(2, -1)
    covariance = np.cov(levels, aweights=table.ravel(), ddof=0)
    correlation = covariance[0, 1] / math.sqrt(covariance[0, 0] * covariance[1, 1])
    return float(np.clip(correlation, -0.99, 0.99))


def _is_constant(table: NDArray[np.float64]) -> bool:
    """Return whether either domain has only one level."""
    return bool(min(np.count_nonzero(table.sum(axis=axis)) for axis in (0, 1)) < 2)


def _predictability(table: NDArray[np.float64]) -> float:
    """Return the share of target levels that the best guess from the auxiliary level gets right."""
    return float(table.max(axis=0).sum() / max(table.sum(), 1))


def _level_table(comparisons: pl.DataFrame) -> NDArray[np.float64]:
    """Return the numbers of pairs, of shape (target level, auxiliary level)."""
    table = np.zeros((LEVELS, LEVELS))
    cells = (comparisons["level"].to_numpy(), comparisons["auxiliary_level"].to_numpy())
    np.add.at(table, cells, comparisons["pairs"].to_numpy())
    return table


def _expected_coincidences(tally: OverlapTally) -> float:
    """Return how many pairs would have the same id if users chose items by popularity alone."""
    target = tally.ids["target"].to_numpy()
    auxiliary = tally.ids["auxiliary"].to_numpy()
    same_id_chance = int(target @ auxiliary) / (int(target.sum()) * int(auxiliary.sum()))
    return tally.possible_pairs * same_id_chance


def _share_of_common_ids(tally: OverlapTally) -> float:
    """Return the share of the smaller catalogue's ids that the other one has too."""
    in_target = tally.ids["target"].to_numpy() > 0
    in_auxiliary = tally.ids["auxiliary"].to_numpy() > 0
    return float((in_target & in_auxiliary).sum() / min(in_target.sum(), in_auxiliary.sum()))


def _gain(share: float, chance: float) -> float:
    """Return how far `share` is from `chance` towards 1, as in Cohen's kappa."""
    return (share - chance) / (1 - chance) if chance < 1 else 0


def _of_kind(tally: OverlapTally, kind: str) -> pl.DataFrame:
    return tally.comparisons.filter(kind=kind)


def _count(comparisons: pl.DataFrame) -> int:
    return int(comparisons["pairs"].sum())
