"""Settings that make large temporary tensors cheaper. Commands and workers call this."""

import os


def tune_allocator() -> None:
    """Have the process reuse freed memory, and ask for huge pages."""
    # Once glibc has freed a block this large, it reuses smaller ones. Until then it gives each
    # temporary array's pages back to the system, which nearly doubles a small model's epoch.
    bytes(31 << 20)
    # torch reads this once, when it makes its first tensor.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
