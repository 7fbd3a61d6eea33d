"""One writer at a time: a file lock on a disk, or a lease on S3.

Neither outlives a killed holder for long.
"""

import fcntl
import os
import random
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from raytrain.errors import RaytrainError
from raytrain.io.paths import StoragePath
from raytrain.io.polling import every

RENEWAL_SECONDS = 2.0  # More than the one second to which S3 rounds its times.
LEASE_SECONDS = 20.0

IsHeld = Callable[[], bool]


def exclusive(lock: StoragePath, refusal: str) -> AbstractContextManager[IsHeld]:
    """Hold `lock` inside the block, or raise a RaytrainError that says `refusal`.

    Yields a test of whether the lock is still held, since a stalled holder can lose a lease.
    """
    return _file_lock(Path(lock.path), refusal) if lock.is_local else _lease(lock, refusal)


@contextmanager
def _file_lock(path: Path, refusal: str) -> Iterator[IsHeld]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:

        def is_held() -> bool:
            return path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno()))

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RaytrainError(refusal) from None
        if not is_held():  # Its holder has removed it since we opened it.
            raise RaytrainError(refusal)
        try:
            yield is_held
        finally:
            if is_held():
                path.unlink()


@contextmanager
def _lease(folder: StoragePath, refusal: str) -> Iterator[IsHeld]:
    claim = _claim(folder, refusal)

    def renew() -> None:
        with suppress(OSError):
            if claim.exists():
                claim.write_bytes(secrets.token_bytes(8))

    try:
        with every(RENEWAL_SECONDS, renew, grace=None):
            yield claim.exists
    finally:
        with suppress(OSError):  # Then it runs out by itself.
            claim.remove()


def _claim(folder: StoragePath, refusal: str) -> StoragePath:
    """Write a claim and then list all claims, so that of two contenders one sees the other.

    That takes no conditional write, which not every S3 server has. All times are the server's, so
    no clocks need agree.
    """
    first_seen: dict[StoragePath, float] = {}
    while True:
        claim = folder / secrets.token_hex(8)
        claim.write_bytes(b"")
        renewals = {file: info.mtime.timestamp() for file, info in folder.files().items()}
        if claim not in renewals:  # Swept away with the folder, by a holder that has just finished.
            raise RaytrainError(refusal)
        now = renewals.pop(claim)
        if all(now - renewed > LEASE_SECONDS for renewed in renewals.values()):
            for rival in renewals:
                rival.remove()
            return claim
        claim.remove()
        for rival, renewed in renewals.items():
            if first_seen.setdefault(rival, renewed) != renewed:  # Its holder is alive.
                raise RaytrainError(refusal)
        # Unevenly, or two contenders could go on meeting for ever.
        time.sleep(RENEWAL_SECONDS * random.uniform(0.25, 0.75))
