import gzip
import json

import numpy as np
import pyarrow as pa
import pytest

from raytrain.data.readers import check_skipped, inspect, inspection, read_reviews, statistics
from raytrain.errors import RaytrainError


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


def test_a_new_users_ratings_are_not_judged(write):
    ratings = [5, 4, 5, 3, 4, 5, 4, 0, 100]
    path = write([{"item": f"i{n}", "rating": rating} for n, rating in enumerate(ratings)])
    assert read_reviews(path)["rating"].to_pylist() == ratings


def test_inspect_keeps_common_zeros(write):
    found = inspect([write(table(100, "zero,i0,0,\n" * 20))])
    assert (found.reviews, found.users, found.skipped) == (120, 11, 0)
    assert "scale='1:5'" in found.problems[0] and "scale='0:5'" in found.problems[0]


@pytest.mark.parametrize("waiting_rows", [0, 1000])
def test_rows_off_the_scale_are_in_no_count(write, monkeypatch, waiting_rows):
    monkeypatch.setattr(statistics, "WAITING_ROWS", waiting_rows)
    found = inspect([write(table(100, "stray,other,99,1500000000\n" * 30))])
    assert (found.reviews, found.users, found.items, found.skipped) == (100, 10, 7, 30)
    assert (found.with_time, found.last_date, found.problems) == (100, "2014-05-13", [])


def test_control_characters_are_spelt_out(write):
    path = write("user,item,\x1b[2Jstars\nu,i,3\nv,i,4\nw,i,5\nx,i,\n", "a\x1b[31m\n.csv")
    shown = str(inspect(path, columns={"rating": "3"}))
    assert "\x1b" not in shown and r"a\x1b[31m\n.csv" in shown and r"\x1b[2Jstars" in shown


def test_inspect_names_an_empty_selection_and_swapped_ids(write):
    found = inspect([write(table(10))], where=["item=absent"])
    assert (found.reviews, found.filtered) == (0, 10)
    assert "`where` leaves no rows" in str(found)
    assert "swap" in inspect([write("user,item,rating\nB00005N7P0,AH2IFH762VY5U,5\n")]).problems[0]


def test_many_ids_are_estimated_and_many_ratings_binned(monkeypatch):
    monkeypatch.setattr(statistics, "EXACT_IDS", 5000)
    rows = np.arange(50_000)
    half = pa.table({"user": rows, "item": rows % 100, "rating": rows / 500})
    found = inspect([half, half])
    assert (found.users, found.items, found.ids_are_estimated) == (
        pytest.approx(50_000, rel=0.06),
        100,
        True,
    )
    assert (len(found.ratings), sum(found.ratings.values())) == (10, 100_000)


def test_the_other_files_are_read_after_a_hopeless_one(write, monkeypatch):
    monkeypatch.setattr(inspection, "PIECE_BYTES", 10_000)
    junk = write(gzip.compress(table(50, "junk\n" * 400_000).encode()))
    found = inspect([write(table(3000)), junk, write(gzip.compress(table(5000).encode()))])
    assert found.reviews == 8050
    assert found.skipped < 40_000
    assert "rows are broken, too many to skip" in found.problems[0]
