"""The last result of each trial that has ended, in a small file of its own.

Tune stores its state only every ten seconds or more, so `Tuner.restore` starts the trials that
ended since then again. They answer from the journal, without training.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from raytrain.io.paths import StoragePath, storage_errors
from raytrain.training.integrity import read_checked_json, write_checked_json
from raytrain.tuning.trial_config import TrialConfig


@dataclass(frozen=True)
class Journal:
    """A folder of results, by their trials' configs."""

    folder: StoragePath

    def count(self) -> int:
        """Return how many results there are."""
        return len(self.folder.children())

    def add(self, config: TrialConfig, result: dict[str, Any]) -> None:
        """Store a trial's last result."""
        write_checked_json(self._file(config), result)

    def find(self, config: TrialConfig) -> dict[str, Any] | None:
        """Return the stored result, unless there is none or it is damaged."""
        with storage_errors(f"read {self.folder}"), suppress(FileNotFoundError, ValueError):
            return dict(read_checked_json(self._file(config)))
        return None

    def _file(self, config: TrialConfig) -> StoragePath:
        return self.folder / f"{config.fingerprint}.json"
