"""Checkpoints that survive being cut off, notice damage, and resume on any number of workers."""

import re
import time
from collections.abc import Callable
from functools import partial

from raytrain.io.paths import StoragePath, checksum
from raytrain.io.weights import read_weights
from raytrain.training.integrity import read_checked_json, write_checked_json
from raytrain.training.trainer import TrainerState
from raytrain.training.worker import Worker

_INDEX = "index.json"  # It is written last, and marks a checkpoint as complete.
_SHORTEST_INTERVAL = 5.0  # Seconds.
_WORK_PER_SAVE = 20  # Train this many times as long as the last checkpoint took.


class Checkpointer:
    """Saves a trainer's state now and then, and finds the newest sound one. All workers take part.

    `interval` is the seconds between checkpoints. None spends about 5% of the time on them.
    """

    def __init__(self, folder: StoragePath, worker: Worker, interval: float | None) -> None:
        self.folder = folder
        self.worker = worker
        self.interval = interval
        self._schedule(last_save_seconds=0)

    def _schedule(self, last_save_seconds: float) -> None:
        interval = self.interval
        if interval is None:
            interval = max(_SHORTEST_INTERVAL, _WORK_PER_SAVE * last_save_seconds)
        self.due = time.monotonic() + interval

    def save_if_due(self, state: TrainerState) -> None:
        """Write a checkpoint if any worker finds that it is time."""
        worker = self.worker
        started = time.monotonic()
        if not worker.any(started >= self.due):
            return
        checkpoint = self._path(state.epoch)
        weights = state.latest.with_prefix("latest") | state.best.with_prefix("best")
        index = {
            "checksums": worker.write_weights(checkpoint, weights),
            "history": state.history,
            "best_epoch": state.best_epoch,
        }
        worker.run_on_leader(f"write {checkpoint}", lambda: self._complete(checkpoint, index))
        self._schedule(time.monotonic() - started)

    def _complete(self, checkpoint: StoragePath, index: dict[str, object]) -> None:
        write_checked_json(checkpoint / _INDEX, index)
        older = [old for old in self.folder.children() if old.name < checkpoint.name]
        backup = [old for old in older if (old / _INDEX).exists()][-1:]
        for old in set(older) - set(backup):
            old.remove()

    def resume(self, say: Callable[[str], None]) -> TrainerState:
        """Return the newest state that every worker can read whole, or else a fresh one."""
        worker = self.worker
        # Only the leader looks, as a killed command's workers may still be changing what is there.
        stored = worker.run_on_leader(f"read {self.folder}", self._stored_epochs) or []
        while True:
            epoch = worker.group.sum_int(stored.pop() if stored else 0, worker.device)
            if not epoch:
                return TrainerState()
            checkpoint = self._path(epoch)
            state = worker.run_together(f"read {checkpoint}", partial(self._read, checkpoint))
            if not worker.any(state is None) and state is not None:
                say(f"Resuming after epoch {epoch}")
                return state
            say(f"Passing over the checkpoint {checkpoint.name}, which is incomplete or damaged")
            worker.run_on_leader(f"remove {checkpoint}", checkpoint.remove)

    def _path(self, epoch: int) -> StoragePath:
        return self.folder / f"epoch-{epoch:07}"

    def _stored_epochs(self) -> list[int]:
        matches = (re.fullmatch(r"epoch-(\d+)", each.name) for each in self.folder.children())
        return [int(match[1]) for match in matches if match]

    def _read(self, checkpoint: StoragePath) -> TrainerState | None:
        """Return None for damage. An outage raises, or good checkpoints would be passed over."""

        def read_file(name: str) -> bytes:
            content = (checkpoint / name).read_bytes()
            if checksum(content) != index["checksums"][name]:
                raise ValueError(name)
            return content

        try:
            index = read_checked_json(checkpoint / _INDEX)
            weights = read_weights(read_file, self.worker.buckets)
        except (FileNotFoundError, ValueError):
            return None
        return TrainerState(
            index["history"], index["best_epoch"], weights.subset("best"), weights.subset("latest")
        )
