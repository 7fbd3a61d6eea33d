"""Refusing a split that would not be what its name and its shares promise."""

from collections import Counter

import numpy as np
import polars as pl

from raytrain.data.prepare.config import PrepareConfig, is_given_split, split_column
from raytrain.data.prepare.work import SPLITS, TEST, TRAIN, VALID
from raytrain.errors import RaytrainError, argument

LEAST_TIMED_SHARE = 0.75
LEAST_COLD_USERS = 20
LEAST_COLD_SHARE = 0.1
_FEW_ROWS = 10  # In a smaller part, one tie or one group of copies is a large share by nature.


def check_candidates(config: PrepareConfig, counts: Counter[str], positions: int) -> None:
    """Refuse if too few of the target's `units` (rows, or cold users) are `candidates`.

    `positions` is the number of groups of candidates that can be held out separately.
    """
    candidates = counts["candidates"]
    units = counts["units"]
    if not candidates:
        raise RaytrainError(_why_no_candidates(config))
    if config.split == "time" and candidates < LEAST_TIMED_SHARE * units:
        raise RaytrainError(
            f"{argument('split', 'time')} needs the reviews' times, and only {candidates:,} of "
            f"{units:,} have one. Leave out the others, name a fuller column with "
            f"{argument('columns', {'time': 'NAME'})}, or use {argument('split', 'random')}"
        )
    if positions == 1 and not counts["valid"]:
        what = "distinct review to split"
        if config.split == "cold":
            what = "user with reviews in both domains"
        raise RaytrainError(f"there is only one {what}, and train and valid each need one")
    if config.split == "cold":
        lacks_test_user = candidates < 3 and config.train_share < 1
        if lacks_test_user or candidates < min(LEAST_COLD_USERS, LEAST_COLD_SHARE * units):
            raise RaytrainError(
                f"{argument('split', 'cold')} holds out users who are in both domains, and only "
                f"{candidates:,} of the target domain's {units:,} are, too few to score a model "
                f"on; use {argument('split', 'random')}"
            )


def check_drawn(config: PrepareConfig, sample: pl.DataFrame) -> None:
    """Refuse a drawn split, given a sample of its units with their `split` and `split_time`."""
    if config.split == "time":
        _check_time_order(sample)
    asked_share = 1 - config.train_share
    asked_units = asked_share * len(sample)
    test_units = len(sample.filter(split=TEST))
    train_units = len(sample.filter(split=TRAIN))
    is_test_off = asked_units >= _FEW_ROWS and not asked_units / 2 <= test_units <= 2 * asked_units
    is_train_off = (
        len(sample) >= 5 * _FEW_ROWS and train_units < config.train_share * len(sample) / 2
    )
    if is_test_off or is_train_off:
        largest = sample.group_by("split_time", "split_random").len()["len"].to_numpy().max()
        raise RaytrainError(
            f"the split would put {train_units / len(sample):.0%} of the reviews in train and "
            f"{test_units / len(sample):.0%} in test, where {asked_share:.0%} was asked for test. "
            f"Copies of one review stay together, and {largest / len(sample):.0%} of the rows are "
            "copies of a single one; remove the copies, or give the split yourself with "
            f"{argument('valid')} and {argument('test')}"
        )


def check_given_test(config: PrepareConfig, test_rows: int) -> None:
    """Refuse if the input came with a test part that is used, and nothing is left of it."""
    if is_given_split(config.split) and not test_rows:
        cause = f"{argument('core', config.core)} or " if config.core else ""
        raise RaytrainError(
            f"no review of the given test part is left; {cause}{argument('where')} "
            "has removed them, or they were all skipped"
        )


def _check_time_order(sample: pl.DataFrame) -> None:
    """Refuse if ties in time, which are broken at random, would decide most of a held-out part."""
    times = sample["split_time"].to_numpy()
    parts = sample["split"].to_numpy()
    last_train_time = times[parts == TRAIN].max()
    distinct_times = len(np.unique(times))
    if distinct_times == 1:
        cause = f"all the reviews have the same time, {_date(last_train_time)}"
    elif distinct_times == 2 and (parts == TEST).any():
        cause = "the reviews have only two different times, and there are three parts"
    else:
        tied_part = _part_tied_with_train(times == last_train_time, parts)
        if tied_part is None:
            return
        cause = (
            f"{(times == last_train_time).mean():.0%} of the reviews have the same time, "
            f"{_date(last_train_time)}, so {SPLITS[tied_part]} would be no later than train"
        )
    raise RaytrainError(
        f"{argument('split', 'time')} can't order these reviews: {cause}. Name a column of finer "
        f"times with {argument('columns', {'time': 'NAME'})}, choose another "
        f"{argument('train_share')}, or use {argument('split', 'random')}"
    )


def _part_tied_with_train(is_tied: np.ndarray, parts: np.ndarray) -> int | None:
    test = is_tied[parts == TEST]
    valid = is_tied[parts == VALID]
    if len(test) and test.all():
        return TEST
    if len(test) >= _FEW_ROWS and test.mean() > 0.5:
        return TEST
    if len(valid) >= _FEW_ROWS and valid.all():
        return VALID
    return None


def _why_no_candidates(config: PrepareConfig) -> str:
    if config.split == "time":
        return (
            f"{argument('split', 'time')} needs the reviews' times, and none has one; "
            f"name their column with {argument('columns', {'time': 'NAME'})}"
        )
    if config.split == "cold":
        return (
            f"{argument('core', config.core)} leaves no user with reviews in both domains; "
            "lower it, or leave it out"
        )
    if column := split_column(config.split):
        return f"the column {column!r} puts no review in train"
    return "no review is left for train: the valid and test files hold all of them"


def _date(milliseconds: int) -> str:
    return str(np.datetime64(int(milliseconds), "ms").astype("datetime64[D]"))
