"""Finds the rating scale of an input, and the ratings that lie off it, from histograms."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from raytrain.errors import RaytrainError, argument

Histogram = Counter[float]
"""The number of rows that have each rating."""
ScaleLike = str | Sequence[float] | None

# Within these magnitudes, float32 can square a rating and add up billions of the squares.
LARGEST_RATING = 1e9
SMALLEST_RANGE = 1e-9
RARE_SHARE = 0.02

# Values that commonly stand for "unrated". So does 0, which has rules of its own.
_UNRATED_CODES = frozenset({-9999, -999, -99, -9, -1, 99, 255, 999, 9999})
_USUAL_TOPS = (1, 5, 10, 20, 100)
_STARS = frozenset({1, 2, 3, 4, 5})


@dataclass(frozen=True)
class Scale:
    """A range of ratings, with both of its ends."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g}:{self.high:g}"

    def contains(self) -> pl.Expr:
        """Return whether each row's `rating` is in the range."""
        low = pl.lit(self.low, pl.Float32)
        high = pl.lit(self.high, pl.Float32)
        return pl.col("rating").is_between(low, high)


ANY_SCALE = Scale(-LARGEST_RATING, LARGEST_RATING)


@dataclass(frozen=True)
class ScaleGuess:
    """The ratings that count, and why the user must decide if the histogram can't."""

    ratings: Histogram
    doubt: str | None = None


def parse_scale(given: ScaleLike, name: str = "scale") -> Scale | None:
    """Read "1:5" or (1, 5). `name` is the argument that a message blames."""
    if given is None:
        return None
    try:
        ends = given.split(":") if isinstance(given, str) else given
        low, high = map(float, ends)
    except (TypeError, ValueError):
        raise RaytrainError(
            f"{argument(name, given)} is not a scale; give the lowest and the highest rating, "
            f"as in {argument(name, '1:5')}"
        ) from None
    if not (abs(low) <= LARGEST_RATING and abs(high) <= LARGEST_RATING):
        raise RaytrainError(
            f"{argument(name, given)}: both ends must be numbers within {LARGEST_RATING:g} of 0"
        )
    if high - low < SMALLEST_RANGE:
        raise RaytrainError(f"{argument(name, given)}: the first end must be below the second")
    return Scale(low, high)


def histogram_of(ratings: pl.Series) -> Histogram:
    """Count ratings. To bound the size, all but small whole numbers are rounded to three digits."""
    rating = pl.col("rating").cast(pl.Float64)
    is_exact = (rating == rating.round()) & (rating.abs() < 10_000)
    rounded = pl.when(is_exact).then(rating).otherwise(rating.round_sig_figs(3))
    counts = ratings.rename("rating").value_counts().group_by(rounded).agg(pl.sum("count"))
    # Adding 0.0 turns -0.0 into 0.0.
    return Counter({value + 0.0: rows for value, rows in counts.iter_rows()})


def range_of(ratings: Histogram) -> Scale:
    """Return the lowest and the highest rating of a histogram that is not empty."""
    return Scale(min(ratings), max(ratings))


def separating_range(kept: Histogram, ratings: Histogram) -> Scale:
    """Return a range that holds the rows counted in `kept`, and no others of `ratings`.

    Its ends lie in the middle of the gaps, so the histograms' rounding does not matter.
    """
    inner = range_of(kept)
    below = [rating for rating in ratings if rating < inner.low]
    above = [rating for rating in ratings if rating > inner.high]
    low = (max(below) + inner.low) / 2 if below else ANY_SCALE.low
    high = (min(above) + inner.high) / 2 if above else ANY_SCALE.high
    return Scale(low, high)


def guess_scale(files: Mapping[str, Histogram], name: str = "scale") -> ScaleGuess:
    """Judge the ratings of one domain, given each of its files' histograms.

    `name` is the argument with which the user can settle a doubt.
    """
    ratings: Histogram = Counter()
    for histogram in files.values():
        ratings.update(histogram)
    if doubt := _compare_files(files, name):
        return ScaleGuess(ratings, doubt)
    return _guess(ratings, name)


def is_whole_stars(ratings: Histogram) -> bool:
    """Return whether the ratings are whole stars out of five."""
    return 5 in ratings and ratings.keys() <= _STARS


def _guess(ratings: Histogram, name: str) -> ScaleGuess:
    guess = ScaleGuess(ratings)
    for rule in (_judge_distant, _judge_above_top, _judge_negatives, _judge_zeros):
        if guess.ratings and not guess.doubt:
            guess = rule(guess.ratings, name)
    return guess


def _judge_distant(ratings: Histogram, name: str) -> ScaleGuess:
    """Look for a wide gap in the ratings' magnitudes, such as the one between 5 and 99."""
    magnitudes = sorted({abs(rating) for rating in ratings})
    for before, after in pairwise(magnitudes):
        reach = max(before, 5)  # Anything up to 5 may be stars, however rare it is.
        if after <= 2 * reach:
            continue
        near, distant = _partition(ratings, _between(-before, before))
        if not _is_real_gap(near, after / reach):
            continue
        uncoded_rows = _without_codes(distant).total()
        if not uncoded_rows or _is_rare(uncoded_rows, ratings.total()):
            return ScaleGuess(near)
        if len(near) >= 3 and (len(distant) <= 2 or 4 * near.total() >= ratings.total()):
            return _two_readings(near, distant, name)
    return ScaleGuess(ratings)


def _is_real_gap(near: Histogram, ratio: float) -> bool:
    """Return whether chance can't explain that the next rating is `ratio` times as large."""
    # Rows spread over the wider range would all be near with a chance of 1 / ratio ** rows.
    if near.total() * math.log(ratio) < 10:
        return False
    # Counts, such as plays, thin out towards their largest value, and have gaps there by nature.
    largest = max(map(abs, near))
    upper_rows = sum(rows for rating, rows in near.items() if abs(rating) >= largest / 2)
    has_long_tail = largest > 10 and upper_rows < 0.05 * near.total()
    return not has_long_tail or ratio > 100


def _judge_above_top(ratings: Histogram, name: str) -> ScaleGuess:
    """Look for ratings just past the well-used top of a usual scale, such as one 7 among stars."""
    for top in _USUAL_TOPS:
        within, above = _partition(ratings, _between(-math.inf, top))
        if len(within) < 2 or not above or min(above) < 1.1 * top:
            continue
        top_rows = sum(rows for rating, rows in within.items() if rating > 0.9 * top)
        # The very next step may be the rare top of a longer scale, so it takes more evidence.
        factor = 100 if min(above) <= top + 1 else 20
        if top_rows >= factor * above.total() and _is_rare(above.total(), ratings.total()):
            return ScaleGuess(within)
        is_lone_value = len(above) == 1 and min(above) > top + 1
        if is_lone_value and within.keys() >= _STARS and top == 5 and within.total() >= 50:
            return _two_readings(within, above, name)
    return ScaleGuess(ratings)


def _judge_negatives(ratings: Histogram, name: str) -> ScaleGuess:
    """Look for negative values beside a scale that is not signed."""
    others, negatives = _partition(ratings, _between(0, math.inf))
    is_whole = all(float(rating).is_integer() for rating in negatives)
    if not negatives or not is_whole or len(others) < 2 or max(others) < 4 or others.total() < 5:
        return ScaleGuess(ratings)
    # A few rows that run through 0 to -1 are as likely to be from a signed scale.
    may_be_signed = 0 in others and -1 in negatives and others.total() < 30
    is_code = len(negatives) == 1 and not _without_codes(negatives) and not may_be_signed
    # A signed scale thins out gradually. Here the rows stop short at the scale's low end.
    low_rows = sum(rows for rating, rows in others.items() if rating <= max(1, max(others) / 10))
    is_cliff = low_rows >= 20 * negatives.total()
    if is_code or is_cliff:
        return ScaleGuess(others)
    is_lopsided = 2 * abs(min(negatives)) < max(others)
    if is_lopsided and others.keys() >= _STARS and 0 not in others and others.total() >= 50:
        return _two_readings(others, negatives, name)
    return ScaleGuess(ratings)


def _judge_zeros(ratings: Histogram, name: str) -> ScaleGuess:
    """Decide whether 0 is the lowest rating, or stands for "unrated"."""
    others, zeros = _partition(ratings, lambda rating: rating != 0)
    total = ratings.total()
    if not zeros or not others or min(others) < 0 or max(others) <= 4 or total < 5:
        return ScaleGuess(ratings)
    is_fractional_stars = min(others) == 1 and max(others) == 5 and total >= 100
    is_stars = is_whole_stars(others) or is_fractional_stars
    if is_stars and _is_rare(zeros.total(), total):
        return ScaleGuess(others)
    if not is_stars and not _is_spike(zeros.total(), others):
        return ScaleGuess(ratings)
    high = max(others)
    low = 1 if is_stars or (high == 10 and min(others) > 1) else min(others)
    doubt = (
        f"{zeros.total():,} of {total:,} ratings are 0, which may mean unrated. "
        f"If it does, skip them with {argument(name, str(Scale(low, high)))}; "
        f"if 0 is the lowest rating, pass {argument(name, str(Scale(0, high)))}"
    )
    return ScaleGuess(ratings, doubt)


def _is_spike(zeros: int, others: Histogram) -> bool:
    """Return whether there are far more zeros than ratings just above 0."""
    values = sorted(others)
    if len(values) < 3:
        return False
    step = min(after - before for before, after in pairwise(values))
    just_above = max(step, values[-1] / 10)
    neighbours = sum(rows for rating, rows in others.items() if rating <= just_above)
    is_common = zeros >= 3 and 4 * zeros >= others.total()
    return (is_common and zeros >= 2 * neighbours) or (zeros >= 20 and zeros >= 5 * neighbours)


def _compare_files(files: Mapping[str, Histogram], name: str) -> str | None:
    """Return a doubt if one file's ratings stop where another's go on, beyond what chance does."""
    if len(files) < 2:
        return None
    # Among many small files, such as one for each item, some have only low ratings.
    least_rows = min(3 * len(files), 200)
    largest_by_top: dict[float, tuple[str, Histogram]] = {}
    for file, histogram in sorted(files.items(), key=lambda entry: entry[1].total()):
        ratings = _guess(histogram, name).ratings
        if ratings.total() >= least_rows and len(ratings) >= 2:
            largest_by_top[max(ratings)] = (file, ratings)
    uncoded = {file: _without_codes(histogram) for file, histogram in files.items()}
    values = set().union(*uncoded.values())
    for top, (file, narrow) in sorted(largest_by_top.items())[:10]:
        next_rating = min((rating for rating in values if rating > top), default=top)
        for other, wide in uncoded.items():
            if other == file or not _are_different_scales(narrow, wide, next_rating, len(files)):
                continue
            both = range_of(narrow + wide)
            return (
                f"the files seem to be on different scales: {file} has ratings from "
                f"{_in_words(narrow)}, and {other} from {_in_words(wide)}. Convert one of them, "
                f"or skip what lies off the first with {argument(name, str(range_of(narrow)))}; "
                f"if they do share one scale, pass {argument(name, str(both))}"
            )
    return None


def _are_different_scales(
    narrow: Histogram, wide: Histogram, next_rating: float, files: int
) -> bool:
    """Compare two of `files` files. `next_rating` is the lowest that any has above `narrow`."""
    top = max(narrow)
    within, above = _partition(wide, _between(-math.inf, top))
    if len(above) < 2 or 5 * above.total() < wide.total():
        return False
    is_usual_top = any(0.95 * usual <= top <= usual for usual in _USUAL_TOPS)
    is_whole_scale = len(narrow) >= 4 or min(narrow) < 0
    if not is_usual_top and not (is_whole_scale and max(wide) >= 2 * top):
        return False
    # Rows that were sorted by rating and then cut into files neither overlap nor leave a gap.
    overlaps = min(wide) < top or min(wide) == top <= 2
    leaves_gap = next_rating > 2 * top
    if not overlaps and not leaves_gap:
        return False
    return _log_chance(narrow, within, above) < math.log(0.002 / files)


def _log_chance(narrow: Histogram, within: Histogram, above: Histogram) -> float:
    """Return the log of the chance that shuffling leaves the narrow file no high rating."""
    low_rows = narrow.total() + within.total()
    all_rows = low_rows + above.total()
    return _log_draws(low_rows, narrow.total()) - _log_draws(all_rows, narrow.total())


def _log_draws(rows: int, drawn: int) -> float:
    return math.lgamma(rows + 1) - math.lgamma(rows - drawn + 1)


def _two_readings(inner: Histogram, outer: Histogram, name: str) -> ScaleGuess:
    ratings = inner + outer
    doubt = (
        f"{outer.total():,} of {ratings.total():,} ratings ({_in_words(outer)}) lie apart from "
        f"the others ({_in_words(inner)}). If they are not ratings on the same scale, skip them "
        f"with {argument(name, str(range_of(inner)))}; "
        f"if they are, pass {argument(name, str(range_of(ratings)))}"
    )
    return ScaleGuess(ratings, doubt)


def _partition(ratings: Histogram, test: Callable[[float], bool]) -> tuple[Histogram, Histogram]:
    """Return the ratings that pass `test`, and those that fail it."""
    passing = Counter({rating: rows for rating, rows in ratings.items() if test(rating)})
    return passing, ratings - passing


def _between(low: float, high: float) -> Callable[[float], bool]:
    return lambda rating: low <= rating <= high


def _without_codes(ratings: Histogram) -> Histogram:
    return _partition(ratings, lambda rating: rating not in _UNRATED_CODES)[0]


def _is_rare(rows: int, total: int) -> bool:
    return rows <= max(RARE_SHARE * total, 1)


def _in_words(ratings: Histogram) -> str:
    if len(ratings) == 1:
        return f"{min(ratings):g}"
    return f"{min(ratings):g} to {max(ratings):g}"
