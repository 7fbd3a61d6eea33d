"""A sweep's trials once they have ended: their table, and the winners."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, Literal

import pyarrow as pa

from raytrain.models.tasks import Task
from raytrain.tuning.spec import Spec
from raytrain.tuning.trial_config import TrialConfig

Status = Literal["finished", "stopped", "diverged", "refused", "crashed"]


@dataclass(frozen=True)
class TrialRecord:
    """What one trial was, and how it ended."""

    trial: str  # Tune's id.
    label: str
    model: str
    variant: str
    point: int | None  # Its place among the model's points, if they are listed.
    seed: int
    settings: dict[str, Any]
    status: Status
    error: str | None = None
    seconds: float = 0.0
    curve: list[float] = field(default_factory=list)  # The validation metric of each epoch.
    inherited: bool = False  # Whether a scheduler gave it another trial's weights.

    @classmethod
    def from_result(
        cls, trial_id: str, config: TrialConfig, spec: Spec, result: Mapping[str, Any]
    ) -> "TrialRecord":
        """Make it from a trial's last result, which has no status if a scheduler stopped it."""
        reported = result.keys() & {"error", "seconds", "curve", "inherited"}
        return cls(
            trial=trial_id,
            label=config.label,
            model=spec.entry(config.label).model,
            variant=config.variant,
            point=config.point,
            seed=config.seed,
            settings=config.settings,
            status=result.get("status", "stopped"),
            **{key: result[key] for key in reported},
        )

    @property
    def point_key(self) -> tuple[str, str, str]:
        """What the trials of one point, with all its seeds, have in common."""
        return self.label, self.variant, json.dumps(self.settings, sort_keys=True)


@dataclass(frozen=True)
class Winner:
    """The best point of one model on one variant."""

    records: list[TrialRecord]  # Its trials.
    metric: float  # The mean over them.

    @property
    def record(self) -> TrialRecord:
        """One of its trials."""
        return self.records[0]


def mean_metric(records: Sequence[TrialRecord], task: Task) -> float:
    """Return the mean of these trials' best epochs.

    It is infinitely bad if one failed, however well that began: `train` would fail on it too.
    """
    if any(not record.curve or record.error for record in records):
        return task.worst
    return fmean(min(record.curve, key=task.as_cost) for record in records)


def _by_point(records: Sequence[TrialRecord]) -> list[list[TrialRecord]]:
    """Group the trials by point. Listed points are in their order, and others as they came."""
    groups = defaultdict(list)
    for record in sorted(records, key=lambda each: (each.variant, each.label, each.point or 0)):
        groups[record.point_key].append(record)
    return [sorted(group, key=lambda record: record.seed) for group in groups.values()]


def find_winners(records: Sequence[TrialRecord], task: Task) -> dict[tuple[str, str], Winner]:
    """Return the best point of each (label, variant) that has one which didn't fail."""
    winners: dict[tuple[str, str], Winner] = {}
    for group in _by_point(records):
        key = (group[0].label, group[0].variant)
        metric = mean_metric(group, task)
        to_beat = winners[key].metric if key in winners else task.worst
        if task.as_cost(metric) < task.as_cost(to_beat):
            winners[key] = Winner(group, metric)
    return winners


def trials_table(records: Sequence[TrialRecord], task: Task) -> pa.Table:
    """Return a row for each trial, with a column for each setting that varies."""
    rows = []
    ordered = []
    n_points: Counter[tuple[str, str]] = Counter()
    for group in _by_point(records):
        search = (group[0].label, group[0].variant)
        for record in group:
            metric = mean_metric([record], task)
            derived = {
                "point": n_points[search],
                "settings": json.dumps(record.settings),
                task.valid_key: metric if math.isfinite(metric) else None,
                "epochs_run": len(record.curve),
            }
            rows.append(asdict(record) | derived)
        ordered += group
        n_points[search] += 1
    table = pa.Table.from_pylist(rows).drop_columns("inherited")
    for key in dict.fromkeys(key for record in ordered for key in record.settings):
        values = [record.settings.get(key) for record in ordered]
        types = {type(value) for value in values if value is not None}
        if len(types) > 1:  # Two models can share a setting's name.
            values = [None if value is None else str(value) for value in values]
        name = f"settings.{key}" if key in table.column_names else key
        table = table.append_column(name, pa.array(values))
    return table
