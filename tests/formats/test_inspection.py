import json

import numpy as np
import pyarrow as pa
import pytest

from raytrain.errors import RaytrainError
from raytrain.formats import check_skipped, inspect, inspection, read_reviews, stray_ratings


def table(sound, extra=""):
    lines = "".join(
        f"u{row % 10},i{row % 7},{1 + row % 5},{1400000000 + row}\n" for row in range(sound)
    )
    return "user,item,Score,time\n" + lines + extra


@pytest.mark.parametrize(
    ("sound", "broken", "stops"), [(5, 1, 0), (2, 2, 1), (200, 10, 0), (200, 11, 1), (3000, 30, 0)]
)
def test_few_broken_rows_pass_and_many_stop(write, read, sound, broken, stops):
    path = write(table(sound, "x,y\n" * broken))
    if stops:
        with pytest.raises(
            RaytrainError, match=f"{broken} of {sound + broken} rows.*2 fields.*line {sound + 2}"
        ):
            check_skipped("file", sound, read(path).skipped)
    else:
        check_skipped("file", sound, read(path).skipped)
    assert len(inspect([path]).problems) == stops


@pytest.mark.parametrize(
    ("histogram", "stray"),
    [
        ({0: 3, 1: 100, 4: 900, 5: 9000}, [0]),
        ({0: 1, 3: 4, 5: 5}, [0]),
        ({0: 200, 1: 100, 4: 900, 5: 900}, []),
        ({0: 3, 5: 900, 10: 900}, []),
        ({0: 3, 0.5: 10, 5: 900}, []),
        ({0: 3, 1: 900}, []),
        ({0: 3, -5: 900, 5: 900}, []),
        ({1: 5, 5: 5}, []),
    ],
)
def test_only_a_rare_zero_among_stars_is_stray(histogram, stray):
    assert stray_ratings(histogram) == stray


def test_inspect_reports_what_prepare_would_read(write):
    path = write(table(100, "stray,i0,0,\nu0,i0,five,\n"))
    found = inspect([path])
    report = json.loads(json.dumps(found.to_dict()))
    assert [report[key] for key in ("format", "reviews", "users", "items", "skipped")] == [
        "CSV",
        100,
        10,
        7,
        2,
    ]
    assert report["ratings"] == dict.fromkeys("12345", 20)
    assert (report["first_date"], report["with_text"], report["problems"]) == ("2014-05-13", 0, [])
    for part in (
        "rating=Score",
        "1: the rating is not a number (line 103",
        "1: a rating of 0 among 1-5 stars",
    ):
        assert part in str(found)
    assert len(read_reviews([path])) == 100


def test_inspect_keeps_common_zeros(write):
    found = inspect([write(table(100, "zero,i0,0,\n" * 20))])
    assert (found.reviews, found.users, found.skipped) == (120, 11, 0)
    assert "--where 'Score!=0'" in found.problems[0]


def test_inspect_names_an_empty_selection_and_swapped_ids(write):
    found = inspect([write(table(10))], where=["item=absent"])
    assert (found.reviews, found.filtered) == (0, 10)
    assert "--where leaves no rows" in str(found)
    assert "swap" in inspect([write("user,item,rating\nB00005N7P0,AH2IFH762VY5U,5\n")]).problems[0]


def test_many_ids_are_estimated_and_many_ratings_binned(monkeypatch):
    monkeypatch.setattr(inspection, "EXACT_IDS", 5000)
    rows = np.arange(50_000)
    half = pa.table({"user": rows, "item": rows % 100, "rating": rows / 500})
    found = inspect([half, half])
    assert (found.users, found.items, found.ids_are_estimated) == (
        pytest.approx(50_000, rel=0.06),
        100,
        True,
    )
    assert (len(found.ratings), sum(found.ratings.values())) == (10, 100_000)
