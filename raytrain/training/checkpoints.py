"""Checkpoints that survive being cut off, notice damage, and resume on any number of workers."""

import time
from collections.abc import Callable

from raytrain.errors import RaytrainError
from raytrain.folders import fingerprint
from raytrain.storage import Place
from raytrain.training.loop import Progress
from raytrain.training.worker import Worker
from raytrain.weights_store import read_weights

_INDEX = "index.json"
_KEPT = 2
_SHORTEST_INTERVAL = 5.0  # Seconds.
_WORK_PER_SAVE = 20  # Train this many times as long as the last checkpoint took.


class Checkpoints:
    def __init__(self, folder: Place, worker: Worker, interval: float | None) -> None:
        self.folder, self.worker, self.interval = folder, worker, interval
        self.due = time.monotonic() + (_SHORTEST_INTERVAL if interval is None else interval)

    def save_if_due(self, progress: Progress) -> None:
        worker, started = self.worker, time.monotonic()
        if not worker.anyone(started >= self.due):
            return
        place = self.folder / f"epoch-{len(progress.history):07}"
        checksums = worker.write(place, progress.latest.under("latest") | progress.best.under("best"))
        index = {"checksums": checksums, "history": progress.history, "best_epoch": progress.best_epoch}

        def complete() -> None:
            (place / _INDEX).write_json({"content": index, "fingerprint": fingerprint(index)})
            whole = [old for old in self.folder.children() if old.name <= place.name and (old / _INDEX).exists()]
            for old in set(self.folder.children()) - set(whole[-_KEPT:]):
                old.remove()

        worker.together(f"write {place}", lambda: complete() if worker.leads else None)
        adaptive = max(_SHORTEST_INTERVAL, _WORK_PER_SAVE * (time.monotonic() - started))
        self.due = time.monotonic() + (adaptive if self.interval is None else self.interval)

    def resume(self, tell: Callable[[str], None]) -> Progress:
        """From the newest checkpoint that every worker can read whole; from the start if there is none."""
        for place in reversed(self.worker.together(f"read {self.folder}", self.folder.children)):
            progress = self.worker.together(f"read {place}", lambda: self._read(place))  # noqa: B023
            if not self.worker.anyone(progress is None) and progress:
                tell(f"Resuming after epoch {len(progress.history)}")
                return progress
            tell(f"Passing over the checkpoint {place.name}, which is incomplete or damaged")
        return Progress()

    def _read(self, place: Place) -> Progress | None:
        """An outage raises: it must not be taken for damage, or good checkpoints would be passed over."""
        try:
            stored = (place / _INDEX).read_json()
            index = stored["content"]
            if fingerprint(index) != stored["fingerprint"]:
                return None
            weights = read_weights(place, self.worker.buckets, index["checksums"])
        except (FileNotFoundError, ValueError, KeyError, RaytrainError):
            return None
        weights = weights.map(lambda tensor: tensor.to(self.worker.device))
        return Progress(index["history"], index["best_epoch"], weights.part("best"), weights.part("latest"))
