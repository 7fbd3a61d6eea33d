"""The record of finished trials: a small file for each, so that a killed sweep repeats none."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, Literal

import pyarrow as pa

from raytrain.io import progress
from raytrain.io.paths import StoragePath
from raytrain.models.tasks import Task
from raytrain.training.integrity import read_checked_json, write_checked_json

Status = Literal["finished", "stopped", "diverged", "crashed"]


@dataclass(frozen=True)
class TrialRecord:
    """What one trial was, and how it ended."""

    trial: str
    label: str
    model: str
    variant: str
    point: int
    seed: int
    settings: dict[str, Any]
    status: Status
    error: str | None = None
    seconds: float = 0.0
    curve: list[float] = field(default_factory=list)  # The validation metric of each epoch.


@dataclass(frozen=True)
class Winner:
    """The best point of one model on one variant."""

    record: TrialRecord  # Of one of its seeds.
    metric: float  # The mean over its seeds.


class Ledger(dict[str, TrialRecord]):
    """The finished trials, by their ids. It starts with those that `folder` holds."""

    def __init__(self, folder: StoragePath, task: Task) -> None:
        super().__init__()
        self.folder = folder
        self.task = task
        for file in folder.children():
            try:
                record = TrialRecord(**read_checked_json(file))
            except ValueError:
                progress.say(f"Passing over the record {file.name}, which is incomplete or damaged")
            else:
                self[record.trial] = record

    def add(self, record: TrialRecord) -> None:
        """Store a record."""
        write_checked_json(self.folder / f"{record.trial}.json", asdict(record))
        self[record.trial] = record

    def metric(self, records: Sequence[TrialRecord]) -> float:
        """Return the mean of these trials' best epochs.

        It is infinitely bad if one failed, however well that began: `train` would fail on it too.
        """
        if any(not each.curve or each.status in ("diverged", "crashed") for each in records):
            return self.task.worst
        return fmean(min(each.curve, key=self.task.as_cost) for each in records)

    def winners(self) -> dict[tuple[str, str], Winner]:
        """Return the best point of each (label, variant) that has one which didn't fail."""
        seeds_of_point = defaultdict(list)
        for record in self.values():
            seeds_of_point[record.label, record.variant, record.point].append(record)
        winners: dict[tuple[str, str], Winner] = {}
        for (label, variant, _), records in sorted(seeds_of_point.items()):
            metric = self.metric(records)
            leader = winners.get((label, variant))
            to_beat = leader.metric if leader else self.task.worst
            if self.task.as_cost(metric) < self.task.as_cost(to_beat):
                winners[label, variant] = Winner(records[0], metric)
        return winners

    def table(self) -> pa.Table:
        """Return a row for each trial, with a column for each setting that varies."""
        records = sorted(self.values(), key=lambda r: (r.variant, r.label, r.point, r.seed))
        rows = []
        for record in records:
            metric = self.metric([record])
            derived = {
                "settings": json.dumps(record.settings),
                self.task.valid_key: metric if math.isfinite(metric) else None,
                "epochs_run": len(record.curve),
            }
            rows.append(asdict(record) | derived)
        table = pa.Table.from_pylist(rows)
        for key in dict.fromkeys(key for record in records for key in record.settings):
            values = [record.settings.get(key) for record in records]
            types = {type(value) for value in values if value is not None}
            if len(types) > 1:  # Two models can share a setting's name.
                values = [None if value is None else str(value) for value in values]
            name = f"settings.{key}" if key in table.column_names else key
            table = table.append_column(name, pa.array(values))
        return table
