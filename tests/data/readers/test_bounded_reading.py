"""Small files that inflate to millions of lines are read, or refused, in bounded resources."""

import gzip
import subprocess
import sys

import pytest

from raytrain.data.readers import read_reviews

pytestmark = pytest.mark.slow
SIZE = 32 << 20
HEADER = b"user,item,rating\n"
CSV = b"u,i,3\n"
JSON = b'{"user": "u", "item": "i", "rating": 3}\n'
SNAP = b"review/userId: u\nproduct/productId: i\nreview/score: 3\n\n"

# A limit on the address space would count the stacks and arenas that threads merely reserve, so a
# thread watches the resident memory instead.
CAPPED_READER = """
import os, resource, sys, threading, time
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

def watch():
    with open("/proc/self/statm") as status:
        while int(status.read().split()[1]) * resource.getpagesize() < 1 << 30:
            status.seek(0)
            time.sleep(0.005)
    print("over the cap on memory", flush=True)
    os._exit(1)

threading.Thread(target=watch, daemon=True).start()

from raytrain.errors import RaytrainError
from raytrain.data.readers import open_sources

try:
    [source] = open_sources([sys.argv[1]])
    batches = [piece.read() for piece in source.pieces()]
    reviews = sum(len(batch.reviews) for batch in batches)
    print(f"{reviews} read, {sum(len(batch.skipped) for batch in batches)} skipped")
except RaytrainError as error:
    print(error)
"""

# The bytes before the repeated ones, the repeated ones, those after them, and the outcome.
CASES = {
    "blank in CSV": (HEADER + CSV, b"\n", CSV, "2 read, 0 skipped"),
    "commas and spaces": (HEADER, b",,,\r\n  \r\n", CSV, "1 read, 0 skipped"),
    "empty quotes": (HEADER + CSV, b'"",""\n', CSV, "2 read, 0 skipped"),
    "blank above the header": (b"", b"\r\n,,\n", HEADER + CSV, "1 read, 0 skipped"),
    "blank between rows": (HEADER, CSV + b"\n" * 4090, b"", "8192 read, 0 skipped"),
    "blank in JSON": (JSON, b" \r\n", JSON, "2 read, 0 skipped"),
    "blank in SNAP": (SNAP, b"\n", SNAP, "2 read, 0 skipped"),
    "only blank": (b"", b"\n", b"", "is empty"),
    "x in CSV": (HEADER + CSV, b"x\n", b"", "Mostly: 1 fields where 3 are expected, as at line 3"),
    "x in JSON": (JSON, b"x\n", b"", "Mostly: not valid JSON, as at line 2"),
    "x in SNAP": (SNAP * 9000, b"x\n", b"", "longer than the limit"),
    "a line of separators": (HEADER + CSV + b"x", b",", b"\n", "longer than the limit"),
    "a line of quotes": (HEADER + CSV, b'"', b"\n", "longer than the limit"),
    "lines of separators": (HEADER + CSV, b"x" + b"," * (2**20 - 2) + b"\n", b"", "32 skipped"),
    "lines of quotes": (HEADER + CSV, b'",' * (2**19 - 1) + b"x\n", b"", "1 read"),
    "tiny rows": (HEADER, CSV, b"", f"{SIZE // 6} read, 0 skipped"),
    "anonymous rows": (HEADER + CSV, b"Anonymous,i,3\n", b"", f"1 read, {SIZE // 14} skipped"),
}


def read_capped(path):
    command = [sys.executable, "-c", CAPPED_READER, str(path)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def content(case):
    before, repeated, after, _ = CASES[case]
    return before + repeated * (SIZE // len(repeated)) + after


@pytest.mark.parametrize("case", CASES)
def test_a_compressed_file(write, case):
    assert CASES[case][-1] in read_capped(write(gzip.compress(content(case), 1)))


@pytest.mark.parametrize("case", ["blank above the header", "blank in SNAP", "x in CSV"])
def test_a_plain_file(write, case):
    assert CASES[case][-1] in read_capped(write(content(case)))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_places_count_the_blank_lines_that_were_passed_over(write, read, pack):
    blank = b"\n" * 3_000_000
    path = write(pack(blank + HEADER + blank + CSV * 300_000 + blank + b"x\n" + CSV))
    batch = read(path)
    assert len(batch.reviews) == 300_001
    assert batch.skipped["place"].to_pylist() == ["line 9300002"]


def test_a_large_file_with_a_damaged_stretch_is_read(write):
    path = write(HEADER + CSV * 100 + b"x\n" * 9000 + CSV * 1_000_000)
    assert len(read_reviews([path])) == 1_000_100


def test_quoted_line_breaks_survive_the_cuts_between_blocks(write, rows):
    text = 'one,\nu,i,3,""two"",\n'
    path = write("user,item,rating,text\n" + f'"u",i,3,"{text}"\n' * 200_000)
    assert rows(path, "text") == [(text.replace('""', '"'),)] * 200_000
