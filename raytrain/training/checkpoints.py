"""Checkpoints that survive being cut off, notice damage, and resume on any number of workers."""

import re
import time
from collections.abc import Callable
from functools import partial

from raytrain.errors import RaytrainError
from raytrain.io.folders import fingerprint
from raytrain.io.paths import StoragePath
from raytrain.training.trainer import Progress
from raytrain.training.worker import Worker
from raytrain.io.weights import read_weights

_INDEX = "index.json"
_SHORTEST_INTERVAL = 5.0  # Seconds.
_WORK_PER_SAVE = 20  # Train this many times as long as the last checkpoint took.


class Checkpoints:
    def __init__(self, folder: StoragePath, worker: Worker, interval: float | None) -> None:
        self.folder, self.worker, self.interval = folder, worker, interval
        self.due = time.monotonic() + (_SHORTEST_INTERVAL if interval is None else interval)

    def save_if_due(self, progress: Progress) -> None:
        worker, started = self.worker, time.monotonic()
        if not worker.anyone(started >= self.due):
            return
        place = self._place(len(progress.history))
        checksums = worker.write(
            place, progress.latest.under("latest") | progress.best.under("best")
        )
        index = {
            "checksums": checksums,
            "history": progress.history,
            "best_epoch": progress.best_epoch,
        }

        def complete() -> None:
            (place / _INDEX).write_json({"content": index, "fingerprint": fingerprint(index)})
            older = [old for old in self.folder.children() if old.name < place.name]
            spare = [old for old in older if (old / _INDEX).exists()][
                -1:
            ]  # In case the new one gets damaged.
            for old in set(older) - set(spare):
                old.remove()

        worker.together(f"write {place}", lambda: complete() if worker.leads else None)
        adaptive = max(_SHORTEST_INTERVAL, _WORK_PER_SAVE * (time.monotonic() - started))
        self.due = time.monotonic() + (adaptive if self.interval is None else self.interval)

    def resume(self, tell: Callable[[str], None]) -> Progress:
        """From the newest checkpoint that every worker can read whole; from the start if there is none."""
        worker = self.worker
        stored = worker.together(
            f"read {self.folder}", lambda: self._epochs() if worker.leads else []
        )
        # Only the leader looks, since a killed command's workers may still be changing what there is to see.
        while epoch := worker.group.count(stored.pop() if stored else 0, worker.device):
            place = self._place(epoch)
            progress = worker.together(f"read {place}", partial(self._read, place))
            if not worker.anyone(progress is None) and progress:
                tell(f"Resuming after epoch {epoch}")
                return progress
            tell(f"Passing over the checkpoint {place.name}, which is incomplete or damaged")
            worker.together(f"remove {place}", place.remove if worker.leads else lambda: None)
        return Progress()

    def _place(self, epoch: int) -> StoragePath:
        return self.folder / f"epoch-{epoch:07}"

    def _epochs(self) -> list[int]:
        return [
            int(found[1])
            for place in self.folder.children()
            if (found := re.fullmatch(r"epoch-(\d+)", place.name))
        ]

    def _read(self, place: StoragePath) -> Progress | None:
        """An outage raises: it must not be taken for damage, or good checkpoints would be passed over."""
        try:
            stored = (place / _INDEX).read_json()
            index = stored["content"]
            if fingerprint(index) != stored["fingerprint"]:
                return None
            weights = read_weights(place, self.worker.buckets, index["checksums"])
        except (FileNotFoundError, ValueError, KeyError, TypeError, RaytrainError):
            return None
        weights = weights.to(self.worker.device)
        return Progress(
            index["history"], index["best_epoch"], weights.part("best"), weights.part("latest")
        )
