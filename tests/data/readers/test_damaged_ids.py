import json

import numpy as np
import pandas as pd
import pytest

from raytrain.data.readers import read_pairs, read_reviews
from raytrain.errors import RaytrainError

ROUNDED = "rounded"


def table(users, items=None):
    items = items or ["i"] * len(users)
    lines = [f"{user}\t{item}\t3\n" for user, item in zip(users, items, strict=True)]
    return "user\titem\trating\n" + "".join(lines)


@pytest.mark.parametrize(
    "placeholder",
    ["A Google User", "a google user", "ANONYMOUS", "Amazon Customer", "[deleted]", "Amazon Kunde"],
)
def test_placeholder_users_are_skipped_however_many(write, read, placeholder):
    path = write(table(["ann", *[placeholder] * 50]))
    assert read(path).skipped["reason"].to_pylist() == ["the reviewer is anonymous"] * 50
    assert read_reviews([path])["user"].to_pylist() == ["ann"]
    assert read_pairs(path)["user"].to_pylist() == ["ann", *[placeholder] * 50]


def test_an_anonymous_row_is_not_broken_whatever_else_it_lacks(write, read):
    batch = read(write("user,item,rating\nann,i,3\nAnonymous,,\n"))
    assert batch.skipped["reason"].to_pylist() == ["the reviewer is anonymous"]


@pytest.mark.parametrize("error", ["#NAME?", "#VALUE!", "#N/A", "#REF!", "#¿NOMBRE?", "Err:509"])
def test_spreadsheet_errors_are_skipped_but_stop_pairs(write, read, error):
    path = write(table(["ann", *[error] * 20, *["bob"] * 20], [*["i"] * 21, *[error] * 20]))
    assert len(read(path).skipped) == 40
    assert read_reviews([path])["user"].to_pylist() == ["ann"]
    with pytest.raises(RaytrainError, match="line 3: a spreadsheet has replaced the id"):
        read_pairs(path)


def test_ordinary_ids_stay_as_written(write, rows):
    ids = ["NA", "null", "1e5", "12e34", "1e+05", "0000425312", "#1", "#NAME", "Anonymous42"]
    ids += ["100000000000000000001", "1.0", "1.000000000000000000e+00", "9780321732941"]
    assert rows(write(table(ids, ids)), "user item") == [(each, each) for each in ids]
    assert rows(write(table(["ann"], ["Anonymous"])), "item") == [("Anonymous",)]


@pytest.mark.parametrize(
    "written",
    [
        *("1.1E+20", "1.23457E+11", "1,1E+20", "1E+20", "9.78E+12", "1.23E+08", "1.1E20"),
        *("1.0000000000000001e+20", "9007199254740994.0", "110123456789012000000"),
    ],
)
def test_one_rounded_id_among_sound_ones_is_refused(write, read, written):
    path = write(table(["u"] * 31, [*["0321732944"] * 30, written]))
    for reader in (read, read_pairs):
        with pytest.raises(RaytrainError, match=f"{ROUNDED} long item ids"):
            reader(path)


def test_rounded_ids_far_down_a_file_are_refused(write, read):
    with pytest.raises(RaytrainError, match=ROUNDED):
        read(write(table([*["u"] * 100_000, "9.78032E+12"])))


@pytest.mark.parametrize("beside", ["", "{broken\n"])
@pytest.mark.parametrize("spell", [json.dumps, repr])
def test_large_floats_in_json_are_refused_but_large_integers_are_exact(write, read, spell, beside):
    def path(user):
        return write(spell({"user": user, "item": "i", "rating": 1}) + "\n" + beside)

    with pytest.raises(RaytrainError, match=ROUNDED):
        read(path(1.2345678901234568e20))
    assert read(path(76561197960287930)).reviews["user"].to_pylist() == ["76561197960287930"]


@pytest.mark.parametrize(("dtype", "limit"), [(np.float64, 2**53), (np.float32, 2**24)])
def test_float_ids_are_read_only_while_they_are_exact(write, rows, dtype, limit):
    def frame(user):
        return pd.DataFrame({"user": np.array([1, user], dtype), "item": "i", "rating": 3})

    assert rows(frame(limit - 1), "user") == [("1",), (str(limit - 1),)]
    for given in (frame(limit + 1), write(frame(limit + 1).to_parquet())):
        for reader in (rows, read_pairs):
            with pytest.raises(RaytrainError, match=f"user ids are float.*{ROUNDED}"):
                reader(given)
