"""Stable 64-bit keys for ids, and random numbers that follow from a key.

Splits, batches, initial values and noise are functions of the seed and the row's key. They are
therefore the same for any order of rows, number of buckets and number of workers.
"""

import zlib

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Keys = NDArray[np.uint64]


def id_keys(ids: pa.Array) -> Keys:
    """Hash each string to a key, which is the same on every machine and in every release."""
    from pandas.util import hash_array

    encoded = ids.dictionary_encode()
    distinct = hash_array(encoded.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    return distinct[encoded.indices.to_numpy()]


def mix(keys: Keys, other: Keys | int) -> Keys:
    """Combine two keys into one for their ordered pair, by SplitMix64's finaliser."""
    x = keys * np.uint64(0x9E3779B97F4A7C15) + np.asarray(other, dtype=np.uint64)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def stream_seed(seed: int, stream: str) -> int:
    """Derive the seed of a named stream of random numbers. Different streams are independent."""
    return zlib.crc32(f"{seed}/{stream}".encode())


def draw(keys: Keys, seed: int, stream: str) -> Keys:
    """Return 64 random bits for each key."""
    return mix(keys, stream_seed(seed, stream))


def uniform(keys: Keys, seed: int, stream: str) -> NDArray[np.float64]:
    """Return a random number in [0, 1) for each key."""
    return (draw(keys, seed, stream) >> np.uint64(11)) * 2.0**-53
