"""The sections about runs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import yaml

from raytrain.evaluation import intervals
from raytrain.evaluation.intervals import Floats
from raytrain.evaluation.report.parts import Chart, HtmlTable, Section, Series
from raytrain.evaluation.scores import HeldOutRows, Residuals, has_test_error
from raytrain.inference.stored_run import StoredRun
from raytrain.io import layout
from raytrain.io.paths import StoragePath
from raytrain.models.scorer import AspectScorer
from raytrain.text import DOMAINS

PAIRED = (
    "Differences are paired, with 95% intervals that treat users as the independent unit; "
    "below zero is better."
)
_ACTIVITY_EDGES = (0, 1, 3, 6, 11, 21, 51, np.inf)


@dataclass(frozen=True)
class _ScoredRun:
    name: str
    data_address: str
    validation: float
    residuals: Residuals


def sections(paths: list[StoragePath], runs: Iterable[StoredRun]) -> list[Section]:
    """Compare the runs that share their DATA, and then describe each. One is loaded at a time."""
    short_names = [path.name for path in paths]
    by_data = defaultdict(list)
    details = []
    for run in runs:
        name = run.path.name if short_names.count(run.path.name) == 1 else str(run.path)
        details.append(_details(name, run))
        if has_test_error(run):
            data = run.manifest["data"]
            scored = _ScoredRun(
                name, data["address"], run.manifest[run.task.valid_key], Residuals.of(run)
            )
            by_data[data["fingerprint"]].append(scored)
    return [_comparison(group) for group in by_data.values()] + details


def _comparison(runs: list[_ScoredRun]) -> Section:
    """Compare runs that have the same test rows."""
    first = runs[0].residuals
    errors = {run.name: run.residuals.model for run in runs}
    for name, of_baseline in reversed(first.baselines.items()):
        errors[f"({name.replace('_', ' ')})"] = of_baseline
    chart, by_activity = _by_activity(errors, first.rows)
    return Section(
        f"Runs on {runs[0].data_address}",
        f"{len(first.model):,} test rows.",
        [_comparison_table(errors, runs)],
        [chart],
        appendix=[by_activity],
    )


def _comparison_table(errors: dict[str, Floats], runs: list[_ScoredRun]) -> HtmlTable:
    author = runs[0].residuals.rows.author
    references = {"biases": runs[0].residuals.baselines["biases"]}
    header = ["Run", "Test RMSE", "MAE", "Against biases"]
    note = PAIRED
    if len(runs) > 1:
        best = min(runs, key=lambda run: run.validation)
        references["best"] = best.residuals.model
        header.append(f"Against {best.name}")
        note += f" {best.name} had the lowest validation error."
    rows = []
    for name, own in errors.items():
        differences = [
            "" if own is other else intervals.rmse_difference(own, other, author).judged()
            for other in references.values()
        ]
        rows.append(
            [name, intervals.rmse(own, author).text(), float(abs(own).mean()), *differences]
        )
    return HtmlTable("Comparison", header, rows, note)


def _by_activity(errors: dict[str, Floats], rows: HeldOutRows) -> tuple[Chart, HtmlTable]:
    bands = {}
    for low, high in pairwise(_ACTIVITY_EDGES):
        members = (rows.activity >= low) & (rows.activity < high)
        if members.any():
            bands[_band_name(low, high)] = members
    series = []
    lines: list[list[Any]] = []
    for name, own in errors.items():
        if name == "(item biases)":
            continue
        values = [float(np.sqrt(np.square(own[members]).mean())) for members in bands.values()]
        series.append(Series(name, list(zip(bands, values, strict=True))))
        lines.append([name, *values])
    lines.append(["test rows", *(int(members.sum()) for members in bands.values())])
    x_label = "the user's reviews in training"
    chart = Chart("Error by user activity", x_label, "test RMSE", series, list(bands))
    return chart, HtmlTable(f"Test RMSE by {x_label}", ["Run", *bands], lines)


def _band_name(low: float, high: float) -> str:
    if high == np.inf:
        return f"{low}+"
    return str(low) if high == low + 1 else f"{low}-{high - 1}"


def _details(name: str, run: StoredRun) -> Section:
    manifest = run.manifest
    history = run.folder.read_parquet(layout.HISTORY).to_pydict()
    text = (
        f"{manifest['model']}, preset {manifest['preset']}, seed {manifest['seed']}: "
        f"{manifest['seconds']:.1f} s on {manifest['workers']} x {manifest['device']}. "
        f"Best epoch {manifest['best_epoch']} of {len(history['epoch'])}."
    )
    if manifest["all_rows"]:
        text += " Fitted on all rows, so it has no test error."
    appendix = []
    if isinstance(run.scorer, AspectScorer):
        aspects = run.aspects.select(["name", "domain", "reviews"]).to_pylist()
        rows = [[each["name"], DOMAINS[each["domain"]], each["reviews"]] for each in aspects]
        appendix.append(HtmlTable("Aspects", ["Aspect", "Domain", "Training reviews"], rows))
    return Section(
        f"Run {name}",
        text,
        charts=_curves(run, history),
        listings={"Settings": yaml.safe_dump(manifest["config"], sort_keys=False)},
        appendix=appendix,
    )


def _curves(run: StoredRun, history: dict[str, list[Any]]) -> list[Chart]:
    def curve(key: str) -> Series:
        return Series(key.replace("_", " "), list(zip(history["epoch"], history[key], strict=True)))

    task = run.task
    apart = {key: title for key, title in run.model_class.loss_titles.items() if key in history}
    together = [key for key in history if key not in ("epoch", "seconds", task.valid_key, *apart)]
    charts = [Chart(f"Validation {task.label}", "epoch", task.label, [curve(task.valid_key)])]
    if together:
        losses = [curve(key) for key in together]
        charts.append(Chart("Training losses", "epoch", "loss", losses, log_y=True))
    return charts + [Chart(title, "epoch", "loss", [curve(key)]) for key, title in apart.items()]
