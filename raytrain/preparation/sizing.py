"""How the work is cut up, and when it goes to Ray. Only the number of buckets shows in DATA."""

import math
from collections.abc import Sequence

from raytrain import formats
from raytrain.preparation.inputs import DomainInput

RAY_FROM_BYTES = (
    512 << 20
)  # A smaller input is done in about the time that a private Ray takes to start.
RAY_FROM_ROWS = (
    5_000_000  # A pass over fewer rows' keys takes about as long as Ray Data needs to set it up.
)
BUCKETS = 24  # Divides evenly among 1, 2, 3, 4, 6, 8 and 12 workers.
BUCKET_BYTES = 512 << 20


def is_large(domains: Sequence[DomainInput]) -> bool:
    return _size(domains) >= RAY_FROM_BYTES


def buckets(domains: Sequence[DomainInput]) -> int:
    # Without text, the same bytes are many more rows.
    weight = sum(
        s.size * (1 if "text" in s.columns else 6) for domain in domains for s in domain.sources
    )
    return BUCKETS * max(1, math.ceil(weight / BUCKET_BYTES / BUCKETS))


def piece_bytes(domains: Sequence[DomainInput]) -> int:
    """Larger for a huge input, because every bucket reads from every piece."""
    return formats.PIECE_BYTES * min(4, 1 + (_size(domains) >> 35))


def _size(domains: Sequence[DomainInput]) -> int:
    return sum(source.size for domain in domains for source in domain.sources)
