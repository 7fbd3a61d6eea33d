"""One writer at a time: a file lock on a disk, a lease on S3. Neither outlives a killed holder for long."""

import fcntl
import os
import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from raytrain.errors import RaytrainError
from raytrain.io.paths import StoragePath

RENEWAL_SECONDS = 2.0  # More than the one second to which S3 rounds its times.
LEASE_SECONDS = 20.0

Held = Callable[[], bool]


def exclusive(lock: StoragePath, refusal: str) -> AbstractContextManager[Held]:
    """Hold `lock`, or raise `refusal`. Yields a test of whether it is still held: a stalled holder can lose a lease."""
    return _file_lock(Path(lock.path), refusal) if lock.is_local else _lease(lock, refusal)


@contextmanager
def _file_lock(path: Path, refusal: str) -> Iterator[Held]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:

        def held() -> bool:
            return path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno()))

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RaytrainError(refusal) from None
        if not held():  # Its holder has removed it since we opened it.
            raise RaytrainError(refusal)
        try:
            yield held
        finally:
            if held():
                path.unlink()


@contextmanager
def _lease(folder: StoragePath, refusal: str) -> Iterator[Held]:
    claim, done = _claim(folder, refusal), threading.Event()

    def renew() -> None:
        while not done.wait(RENEWAL_SECONDS):
            with suppress(OSError):
                if not claim.exists():
                    return
                claim.write_bytes(secrets.token_bytes(8))

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield claim.exists
    finally:
        done.set()
        renewer.join()
        with suppress(OSError):  # Then it runs out by itself.
            claim.remove()


def _claim(folder: StoragePath, refusal: str) -> StoragePath:
    """Each contender writes a claim and then lists them all, so of any two at least one sees the other.

    That takes no conditional write, which not every S3 server has. All times are the server's: no clocks need agree.
    """
    first_seen: dict[StoragePath, float] = {}
    while True:
        claim = folder / secrets.token_hex(8)
        claim.write_bytes(b"")
        rivals = {file: info.mtime.timestamp() for file, info in folder.files().items()}
        if claim not in rivals:  # Swept away with the folder, by a holder that has just finished.
            raise RaytrainError(refusal)
        now = rivals.pop(claim)
        if all(now - renewed > LEASE_SECONDS for renewed in rivals.values()):
            for rival in rivals:
                rival.remove()
            return claim
        claim.remove()
        if any(
            first_seen.setdefault(rival, renewed) != renewed for rival, renewed in rivals.items()
        ):
            raise RaytrainError(refusal)
        time.sleep(
            RENEWAL_SECONDS * random.uniform(0.25, 0.75)
        )  # Unevenly, or two contenders could meet for ever.
