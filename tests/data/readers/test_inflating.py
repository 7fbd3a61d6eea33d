"""gzip gives the same bytes, and the same refusals, on one thread and on many."""

import gzip

import numpy as np
import pytest

from raytrain.data.readers import open_sources
from raytrain.errors import RaytrainError

NUMBERS = np.random.default_rng(0).integers(10**9, size=(300_000, 2))
BODY = "".join(f"u{user},i{item},{1 + item % 5}\n" for user, item in NUMBERS).encode()
PACKED = gzip.compress(b"user,item,rating\n" + BODY, 1)

pytestmark = pytest.mark.parametrize("threads", [1, 8])


def inflated(path, threads):
    [source] = open_sources(path)
    return b"".join(piece.chunk.data for piece in source.pieces(1 << 20, threads))


def test_every_member_of_a_file_is_read(write, threads):
    assert inflated(write(PACKED + gzip.compress(BODY, 1)), threads) == BODY + BODY


@pytest.mark.parametrize("lost", [1, 8, 9, 1000, 500_000])
def test_a_truncated_file_is_refused(write, threads, lost):
    with pytest.raises(RaytrainError, match="is cut short or damaged"):
        inflated(write(PACKED[:-lost]), threads)


@pytest.mark.parametrize("at", [-6, -200_000])
def test_a_changed_byte_is_refused(write, threads, at):
    damaged = bytearray(PACKED)
    damaged[at] ^= 1
    with pytest.raises(RaytrainError, match="is cut short or damaged"):
        inflated(write(bytes(damaged)), threads)
