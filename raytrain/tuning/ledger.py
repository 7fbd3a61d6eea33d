"""The record of finished trials: a small file each, so that a killed sweep repeats none."""

import json
import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import pyarrow as pa

from raytrain.io.paths import StoragePath

Status = Literal["finished", "stopped", "diverged", "crashed"]


@dataclass(frozen=True)
class Record:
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
    curve: list[float] = field(default_factory=list)  # The validation RMSE of each epoch.

    @property
    def valid_rmse(self) -> float:
        """Infinite for a trial that failed, however well it began: `train` would fail on its settings too."""
        return (
            min(self.curve) if self.curve and self.status in ("finished", "stopped") else math.inf
        )


class Ledger(dict[str, Record]):
    def __init__(self, folder: StoragePath) -> None:
        super().__init__()
        self.folder = folder
        for file in folder.children():
            with suppress(ValueError):  # Cut off as it was written: the trial runs again.
                record = Record(**file.read_json())
                self[record.trial] = record

    def add(self, record: Record) -> None:
        (self.folder / f"{record.trial}.json").write_json(asdict(record))
        self[record.trial] = record

    def winners(self) -> dict[tuple[str, str], tuple[float, Record]]:
        """For each label and variant, the point with the lowest validation RMSE, averaged over the seeds."""
        points = defaultdict(list)
        for record in self.values():
            points[record.label, record.variant, record.point].append(record)
        best: dict[tuple[str, str], tuple[float, Record]] = {}
        for (label, variant, _), records in sorted(points.items()):
            rmse = sum(record.valid_rmse for record in records) / len(records)
            if rmse < best.get((label, variant), (math.inf,))[0]:
                best[label, variant] = rmse, records[0]
        return best

    def table(self) -> pa.Table:
        """A row for each trial, with a column for each setting that varies."""
        records = sorted(self.values(), key=lambda r: (r.variant, r.label, r.point, r.seed))
        rows = [
            asdict(record)
            | {
                "settings": json.dumps(record.settings),
                "valid_rmse": record.valid_rmse if math.isfinite(record.valid_rmse) else None,
                "epochs_run": len(record.curve),
            }
            for record in records
        ]
        table = pa.Table.from_pylist(rows)
        for key in dict.fromkeys(key for record in records for key in record.settings):
            values = [record.settings.get(key) for record in records]
            if (
                len({type(value) for value in values} - {type(None)}) > 1
            ):  # Two models can share a setting's name.
                values = [None if value is None else str(value) for value in values]
            table = table.append_column(key, pa.array(values))
        return table
