"""Each parser against an independent writer, and against damage, on seeded random files.

RAYTRAIN_FUZZ=200 runs more seeds than the usual few.
"""

import csv
import gzip
import io
import json
import os
import random

import pyarrow as pa
import pytest

from raytrain.data.readers import inspect, read_pairs
from raytrain.data.readers.delimited import Delimited
from raytrain.data.writers import write_table
from raytrain.errors import RaytrainError

AWKWARD = [
    *'"""\'\',,;|\t\n\n \\/{}[]:=-+@uxé很😀\x07\u2028',
    "\r\n",
    "True",
    "None",
    "word",
    '","',
    "u1,i,3,",
]
FIELDS = ("user", "item", "rating", "text")


@pytest.fixture(params=range(int(os.environ.get("RAYTRAIN_FUZZ", "4"))))
def chance(request):
    return random.Random(request.param)


def words(chance, without=""):
    parts = [part for part in AWKWARD if not set(part) & set(without)]
    return "".join(chance.choices(parts, k=chance.randint(1, 7)))


def as_csv(reviews, separator=",", quoting=csv.QUOTE_NONNUMERIC):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([FIELDS, *reviews])
    return text.getvalue()


def as_lines(spell):
    return lambda reviews: "".join(
        spell(dict(zip(FIELDS, review, strict=True))) + "\n" for review in reviews
    )


def as_snap(reviews):
    template = "review/userId: {}\nproduct/productId: {}\nreview/score: {}\nreview/text: {}\n\n"
    return "".join(template.format(*review) for review in reviews)


WRITERS = {
    "csv": as_csv,
    "tsv": lambda reviews: as_csv(reviews, "\t"),
    "json": as_lines(json.dumps),
    "literals": as_lines(repr),
    "escaped literals": as_lines(ascii),
    "snap": as_snap,
}


def random_reviews(chance, kind):
    without = {"snap": "\r\n\t \u2028", "tsv": "\t"}.get(kind, "")
    return [
        (f"u{row}{words(chance, without)}", "i", chance.randint(-4, 20) / 2, words(chance, without))
        for row in range(60)
    ]


@pytest.mark.parametrize("kind", WRITERS)
def test_what_was_written_is_read_wherever_the_file_is_cut(write, rows, chance, kind):
    reviews = random_reviews(chance, kind)
    data = WRITERS[kind](reviews).encode()
    path = write(gzip.compress(data) if chance.random() < 0.3 else data)
    assert (
        rows(path, " ".join(FIELDS), piece_bytes=chance.randint(len(data) // 6, len(data) // 2))
        == reviews
    )


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_record_is_found_from_every_offset(chance, quoting):
    reviews = [tuple(words(chance) for _ in FIELDS) for _ in range(8)]
    data = as_csv(reviews, quoting=quoting).encode()
    ends = [len(as_csv(reviews[:count], quoting=quoting).encode()) for count in range(9)]
    parser = Delimited(",", FIELDS)
    assert [parser.next_record(data, at) for at in range(len(data))] == [
        next(end for end in ends if end > at) for at in range(len(data))
    ]


@pytest.mark.parametrize("kind", ["csv", "json", "literals", "snap"])
def test_damage_stays_near_and_does_not_depend_on_the_cuts(write, read, chance, kind):
    reviews = random_reviews(chance, kind)
    data = bytearray(WRITERS[kind](reviews).encode())
    piece_bytes = len(data) // 4
    for _ in range(3):
        at = chance.randrange(len(data) // 4, len(data) * 3 // 4)
        data[at : at + chance.randint(0, 5)] = chance.choice(
            [words(chance).encode(), chance.randbytes(3), b""]
        )
    # Sound rows after the damage make its invalid bytes stray ones.
    data += (
        WRITERS[kind]([("u", "i", 1, "sound")] * 1000).encode().removeprefix(as_csv([]).encode())
    )
    path = write(bytes(data))
    whole, cut = read(path), read(path, piece_bytes=piece_bytes)
    assert (whole.reviews, whole.skipped["reason"]) == (cut.reviews, cut.skipped["reason"])
    found = zip(*(whole.reviews[name].to_pylist() for name in FIELDS), strict=True)
    assert len(set(reviews) - set(found)) <= 9


def test_noise_is_read_or_refused_in_words(write, chance):
    for start in (
        b"",
        b"user,item,rating,time,aspects\n",
        b'{"user": 1, "item": 2, "rating": 3}\n',
        b"PAR1\x15",
    ):
        for noise in (chance.randbytes(300), "".join(words(chance) for _ in range(40)).encode()):
            try:
                str(inspect([write(start + noise + b"\n")]))
            except RaytrainError as error:
                assert "\n" not in str(error).strip()


def test_any_id_comes_back_from_csv(tmp_path, chance):
    for without in ("", " \t\r\n\u2028"):
        pairs = {role: [words(chance, without) for _ in range(300)] for role in ("user", "item")}
        write_table(pa.table(pairs), tmp_path / "out.csv")
        assert read_pairs(tmp_path / "out.csv").to_pydict() == pairs
