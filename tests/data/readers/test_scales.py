"""Which ratings are on an input's scale, as `inspect` reports it."""

import numpy as np
import pyarrow as pa
import pytest

from raytrain.data.readers import inspect
from raytrain.errors import RaytrainError

STARS = {1: 600, 2: 500, 3: 900, 4: 2000, 5: 6000}
TEN = dict(zip(range(1, 11), [15, 25, 55, 85, 500, 360, 760, 1030, 670, 780], strict=True))
FILMS = dict(zip(range(11), [113, 95, 118, 175, 220, 335, 409, 542, 578, 419, 372], strict=True))
HALF_STARS = dict.fromkeys(np.arange(0.5, 5.5, 0.5), 300)
HUNDRED = dict.fromkeys(range(101), 50)
RNG = np.random.default_rng(0)


def counted(values):
    return dict(zip(*np.unique(values, return_counts=True), strict=True))


def rated(histogram):
    ratings = np.repeat(np.array(list(histogram), float), list(histogram.values()))
    rows = np.arange(len(ratings))
    return pa.table({"user": rows % 50, "item": rows, "rating": ratings})


@pytest.mark.parametrize(
    ("scale", "off"),
    [
        *[(STARS, {rating: 1}) for rating in (999, 55, 10, 7, 6, 0, -1, -3, -99, 1e30, -1e30)],
        (STARS, {999: 1, 55: 2, -1: 1, 0: 3, 1e20: 1}),
        (STARS, {99: 3000}),
        (STARS, {99: 30_000}),
        (STARS, {-1: 3000}),
        (STARS, {-1: 3000, 99: 2000}),
        (TEN, {-1: 1000}),
        (FILMS, {-1: 1}),
        (FILMS, {55: 1, 99: 400}),
        (FILMS, {100: 1}),
        (HALF_STARS, {45: 1}),
        (HUNDRED, {999: 1, -1: 600}),
        ({0: 5000, 1: 5000}, {5: 1}),
        ({0: 5000, 1: 5000}, {99: 500}),
        ({1: 5000}, {999: 1}),
        (counted(RNG.uniform(-10, 10, 3000).round(2)), {99: 7000}),
        (counted(RNG.uniform(1, 5, 3000)), {55: 1}),
        ({1: 1, 2: 2, 3: 2, 4: 3, 5: 3}, {99: 1}),
        ({3: 4, 5: 5}, {0: 1}),
    ],
)
def test_what_lies_off_the_scale_is_skipped(scale, off):
    found = inspect(rated(scale | off))
    assert (found.reviews, found.skipped) == (sum(scale.values()), sum(off.values()))
    assert found.problems == []


@pytest.mark.parametrize(
    "scale",
    [
        FILMS,
        HUNDRED,
        HALF_STARS,
        HALF_STARS | {0: 200},
        TEN | {0: 3},
        {0: 9000, 1: 1000},
        {0: 9000, 1: 1},
        {-1: 1, 1: 900},
        {-1: 300, 0: 500, 1: 900},
        {0: 500, 100: 500},
        {0: 3000, 1: 900, 2: 500, 3: 300},
        dict.fromkeys(range(-5, 6), 100),
        dict.fromkeys(range(0, 101, 25), 100),
        dict.fromkeys(range(80, 101), 100),
        {1: 1, 4: 4000, 5: 6000},
        {1: 6000, 2: 4000, 5: 1},
        {1: 1, 8: 500, 9: 500, 10: 500},
        {2: 1, 3: 1, 90: 1},
        {0: 1, 5: 2},
        {-1: 1, 4: 1, 5: 1},
        {-1: 1, 0: 2, 2: 3, 4: 3, 5: 3},
        counted(RNG.normal(3, 1, 5000)),
        counted(RNG.normal(0, 1, 5000)),
        counted(RNG.random(5000)),
        counted(RNG.zipf(2, 5000)),
        counted(RNG.lognormal(2, 2, 5000)),
    ],
)
def test_true_scales_lose_nothing(scale):
    found = inspect(rated(scale))
    assert (found.skipped, found.problems) == (0, [])


@pytest.mark.parametrize(
    ("histogram", "readings"),
    [
        (STARS | {0: 400}, ("1:5", "0:5")),
        (TEN | {0: 1430}, ("1:10", "0:10")),
        (TEN | {0: 14_300}, ("1:10", "0:10")),
        (dict.fromkeys(range(1, 11), 75) | {0: 250}, ("1:10", "0:10")),
        (HALF_STARS | {0: 2000}, ("0.5:5", "0:5")),
        (STARS | {9: 2000}, ("1:5", "1:9")),
        (STARS | {55: 2000}, ("1:5", "1:55")),
        (STARS | dict.fromkeys(range(20, 101, 20), 1000), ("1:5", "1:100")),
    ],
)
def test_a_doubt_names_both_readings_and_either_settles_it(histogram, readings):
    rows = rated(histogram)
    [problem] = inspect(rows).problems
    narrow, wide = (inspect(rows, scale=reading) for reading in readings)
    assert all(f"scale={reading!r}" in problem for reading in readings)
    assert narrow.problems == wide.problems == []
    assert narrow.skipped > wide.skipped == 0


@pytest.mark.parametrize(
    "other",
    [TEN, HUNDRED, {0: 500, 1: 500}, {-1: 500, 1: 500}, {2: 3, 6: 5, 8: 9, 10: 9}, {60: 9, 80: 9}],
)
def test_files_on_different_scales_are_a_doubt(other):
    [problem] = inspect([rated(STARS), rated(other)]).problems
    assert "different scales" in problem and "scale=" in problem


@pytest.mark.parametrize("scale", [STARS, FILMS, HUNDRED])
@pytest.mark.parametrize("parts", [2, 3, 7, 40])
def test_the_parts_of_one_input_are_no_doubt_even_if_sorted_or_tiny(scale, parts):
    rows = rated(scale)
    step = len(rows) // parts
    shuffled = rows.take(np.random.default_rng(parts).permutation(len(rows)))
    assert inspect([rows[n * step : (n + 1) * step] for n in range(parts)]).problems == []
    assert inspect([shuffled[n * 6 : (n + 1) * 6] for n in range(parts)]).problems == []


@pytest.mark.parametrize("scale", ["5", "5:1", "3:3", "a:b", "1:nan", "0:1e30", (1, 2, 3), 5])
def test_impossible_scales(scale):
    with pytest.raises(RaytrainError, match="`scale` must be" if scale == 5 else "scale="):
        inspect(rated(STARS), scale=scale)
