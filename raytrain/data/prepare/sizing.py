"""How the work is cut up, and when it goes to Ray. Only the number of buckets shows in DATA."""

import math
from collections.abc import Sequence

import psutil

from raytrain.data import readers
from raytrain.data.prepare.inputs import DomainInput

# Threads are faster than a private Ray, but they keep a shuffle in memory, where Ray can spill it.
RAY_FROM_BYTES = 2 << 30
_MEMORY_SHARE = 1 / 8  # With short texts, a shuffle takes twice the input's size.
BUCKETS = 24  # Divides evenly among 1, 2, 3, 4, 6, 8 and 12 workers.
BUCKET_BYTES = 512 << 20
_TEXTLESS_WEIGHT = 6  # Without text, the same bytes are this many times more rows.
_BYTES_PER_PIECE_STEP = 32 << 30


def is_large(domains: Sequence[DomainInput]) -> bool:
    """Return whether the input is worth starting Ray for."""
    limit = min(RAY_FROM_BYTES, _MEMORY_SHARE * psutil.virtual_memory().total)
    return bool(_weighted_bytes(domains) >= limit)


def buckets(domains: Sequence[DomainInput]) -> int:
    """Return the default number of buckets, a multiple of BUCKETS."""
    return BUCKETS * max(1, math.ceil(_weighted_bytes(domains) / BUCKET_BYTES / BUCKETS))


def piece_bytes(domains: Sequence[DomainInput]) -> int:
    """Return the size of a piece: larger for a huge input, to keep its shuffles coarse."""
    factor = 1 + _total_bytes(domains) // _BYTES_PER_PIECE_STEP
    return readers.PIECE_BYTES * min(4, factor)


def _total_bytes(domains: Sequence[DomainInput]) -> int:
    return sum(source.size for domain in domains for source in domain.sources)


def _weighted_bytes(domains: Sequence[DomainInput]) -> int:
    sources = [source for domain in domains for source in domain.sources]
    return sum(
        source.size * (1 if "text" in source.columns else _TEXTLESS_WEIGHT) for source in sources
    )
