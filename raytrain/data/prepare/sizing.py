"""How the work is cut up, and when it goes to Ray. Only the number of buckets shows in DATA."""

import math
from collections.abc import Sequence

from raytrain.data import readers
from raytrain.data.prepare.inputs import DomainInput

# A smaller input is done in about the time that a private Ray takes to start.
RAY_FROM_BYTES = 512 << 20
# A pass over fewer rows' keys takes about as long as Ray Data needs to set it up.
RAY_FROM_ROWS = 5_000_000
BUCKETS = 24  # Divides evenly among 1, 2, 3, 4, 6, 8 and 12 workers.
BUCKET_BYTES = 512 << 20
_TEXTLESS_WEIGHT = 6  # Without text, the same bytes are this many times more rows.
_BYTES_PER_PIECE_STEP = 32 << 30


def is_large(domains: Sequence[DomainInput]) -> bool:
    """Return whether the input is worth starting Ray for."""
    return _total_bytes(domains) >= RAY_FROM_BYTES


def buckets(domains: Sequence[DomainInput]) -> int:
    """Return the default number of buckets, a multiple of BUCKETS."""
    weighted_bytes = 0
    for domain in domains:
        for source in domain.sources:
            weight = 1 if "text" in source.columns else _TEXTLESS_WEIGHT
            weighted_bytes += weight * source.size
    return BUCKETS * max(1, math.ceil(weighted_bytes / BUCKET_BYTES / BUCKETS))


def piece_bytes(domains: Sequence[DomainInput]) -> int:
    """Return the size of a piece: larger for a huge input, as every bucket reads every piece."""
    factor = 1 + _total_bytes(domains) // _BYTES_PER_PIECE_STEP
    return readers.PIECE_BYTES * min(4, factor)


def _total_bytes(domains: Sequence[DomainInput]) -> int:
    return sum(source.size for domain in domains for source in domain.sources)
