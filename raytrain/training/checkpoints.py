"""Checkpoints that survive being cut off, notice damage, and resume on any number of workers."""

import re
import time
from collections.abc import Callable

from raytrain.errors import StorageError
from raytrain.io.paths import StoragePath, checksum, storage_errors
from raytrain.io.weights import read_weights
from raytrain.training.integrity import read_checked_json, write_checked_json
from raytrain.training.trainer import TrainerState
from raytrain.training.worker import Worker

_PREFIX = "epoch-"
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

    def save_if_due(self, state: TrainerState) -> StoragePath | None:
        """Write a checkpoint if any worker finds that it is time, and return its folder."""
        return self.save(state) if self.worker.any(time.monotonic() >= self.due) else None

    def save(self, state: TrainerState) -> StoragePath:
        """Write a checkpoint, and return its folder."""
        started = time.monotonic()
        checkpoint = self._path(state.epoch)
        weights = state.latest.with_prefix("latest") | state.best.with_prefix("best")
        index = {
            "checksums": self.worker.write_weights(checkpoint, weights),
            "history": state.history,
            "best_epoch": state.best_epoch,
        }
        if self.worker.is_leader:
            with storage_errors(f"write {checkpoint}"):
                write_checked_json(checkpoint / _INDEX, index)
                self._remove_older(checkpoint)
        self._schedule(time.monotonic() - started)
        return checkpoint

    def _remove_older(self, checkpoint: StoragePath) -> None:
        older = [old for old in _checkpoints_in(self.folder) if old.name < checkpoint.name]
        backup = [old for old in older if (old / _INDEX).exists()][-1:]
        for old in set(older) - set(backup):
            old.remove()

    def resume(self, say: Callable[[str], None]) -> TrainerState:
        """Return the newest state that every worker can read whole, or else a fresh one."""
        worker = self.worker
        with storage_errors(f"read {self.folder}"):
            # Only the leader looks, as a killed command's workers may still be changing things.
            stored = _checkpoints_in(self.folder) if worker.is_leader else []
            epochs = [int(checkpoint.name.removeprefix(_PREFIX)) for checkpoint in stored]
            while epoch := worker.from_leader(epochs.pop() if epochs else 0):
                if not self.folder.exists():  # Or a node without the mount would have them removed.
                    raise StorageError(
                        f"{self.folder} is not visible to worker {worker.group.rank}"
                    )
                checkpoint = self._path(epoch)
                state = self._read(checkpoint)
                if not worker.any(state is None) and state is not None:
                    say(f"Resuming after epoch {epoch}")
                    return state
                name = checkpoint.name
                say(f"Passing over the checkpoint {name}, which is incomplete or damaged")
                if worker.is_leader:
                    checkpoint.remove()
        return TrainerState()

    def _path(self, epoch: int) -> StoragePath:
        return self.folder / f"{_PREFIX}{epoch:07}"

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


def _checkpoints_in(folder: StoragePath) -> list[StoragePath]:
    """List a job's checkpoints, whole or not, with the oldest first."""
    return [each for each in folder.children() if re.fullmatch(rf"{_PREFIX}\d+", each.name)]


def newest_checkpoint(folder: StoragePath) -> StoragePath | None:
    """Return the last of a job's checkpoints that was written to its end."""
    complete = [each for each in _checkpoints_in(folder) if (each / _INDEX).exists()]
    return complete[-1] if complete else None


def remove_other_files(folder: StoragePath) -> None:
    """Leave nothing but checkpoints in a job's folder of them."""
    for other in set(folder.children()) - set(_checkpoints_in(folder)):
        other.remove()
