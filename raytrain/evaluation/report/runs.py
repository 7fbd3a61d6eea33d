"""The sections about runs."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import yaml

from raytrain.evaluation import intervals
from raytrain.evaluation.report.parts import Chart, Section, Series, Table
from raytrain.evaluation.scores import Scores
from raytrain.inference.run import load
from raytrain.io.paths import StoragePath

PAIRED = "Differences are paired, with 95% intervals that treat users as the independent unit; below zero is better."
_ACTIVITY = (0, 1, 3, 6, 11, 21, 51, np.inf)
_NOT_LOSSES = ("epoch", "seconds", "valid_rmse")


@dataclass(frozen=True)
class _Run:
    name: str
    manifest: dict[str, Any]
    scores: Scores


def sections(places: list[StoragePath]) -> list[Section]:
    names, by_data, details = [place.name for place in places], defaultdict(list), []
    for place in places:
        fitted, name = load(place), place.name if names.count(place.name) == 1 else str(place)
        details.append(_details(name, place, fitted.manifest))
        if fitted.has_test_rows:
            by_data[fitted.manifest["data"]["fingerprint"]].append(
                _Run(name, fitted.manifest, Scores.of(fitted))
            )
    return [_comparison(runs) for runs in by_data.values()] + details


def _comparison(runs: list[_Run]) -> Section:
    """Of runs that share their DATA, and so their test rows."""
    first, best = runs[0].scores, min(runs, key=lambda run: run.manifest["valid_rmse"])
    errors = {run.name: run.scores.errors for run in runs} | {
        f"({name.replace('_', ' ')})": found for name, found in reversed(first.baselines.items())
    }

    def against(own: intervals.Floats, other: intervals.Floats) -> str:
        return "" if own is other else intervals.rmse_difference(own, other, first.author).judged()

    rows = [
        [
            name,
            intervals.rmse(own, first.author).text(),
            float(abs(own).mean()),
            against(own, first.baselines["biases"]),
        ]
        + [against(own, best.scores.errors)] * (len(runs) > 1)
        for name, own in errors.items()
    ]
    header = ["Run", "Test RMSE", "MAE", "Against biases"] + [f"Against {best.name}"] * (
        len(runs) > 1
    )
    note = PAIRED + (f" {best.name} had the lowest validation error." if len(runs) > 1 else "")
    bands = {
        f"{low}+"
        if high == np.inf
        else str(low)
        if high == low + 1
        else f"{low}-{high - 1}": members
        for low, high in pairwise(_ACTIVITY)
        if (members := (first.activity >= low) & (first.activity < high)).any()
    }
    by_activity = {
        name: [float(np.sqrt(np.square(own[members]).mean())) for members in bands.values()]
        for name, own in errors.items()
        if name != "(item biases)"
    }
    series = [
        Series(name, list(zip(bands, values, strict=True))) for name, values in by_activity.items()
    ]
    activity_rows: list[list[Any]] = [[name, *values] for name, values in by_activity.items()]
    activity_rows.append(["test rows", *(int(members.sum()) for members in bands.values())])
    return Section(
        f"Runs on {runs[0].manifest['data']['address']}",
        f"{len(first.errors):,} test rows.",
        [Table("Comparison", header, rows, note)],
        [
            Chart(
                "Error by user activity",
                "the user's reviews in training",
                "test RMSE",
                series,
                list(bands),
            )
        ],
        appendix=[
            Table("Test RMSE by the user's reviews in training", ["Run", *bands], activity_rows)
        ],
    )


def _details(name: str, place: StoragePath, manifest: dict[str, Any]) -> Section:
    history = (place / "history.parquet").read_parquet().to_pydict()

    def curve(key: str) -> Series:
        return Series(key.replace("_", " "), list(zip(history["epoch"], history[key], strict=True)))

    charts = [Chart("Validation error", "epoch", "RMSE", [curve("valid_rmse")])]
    if losses := [curve(key) for key in history if key not in (*_NOT_LOSSES, "adversarial")]:
        charts.append(Chart("Training losses", "epoch", "loss", losses, log_y=True))
    if "adversarial" in history:
        charts.append(
            Chart(
                "Adversarial loss (-1.386 when D can only guess)",
                "epoch",
                "loss",
                [curve("adversarial")],
            )
        )
    aspects = (
        (place / "lexicon" / "aspects.parquet")
        .read_parquet(["name", "domain", "reviews"])
        .to_pylist()
    )
    rows = [
        [aspect["name"], ("target", "auxiliary")[aspect["domain"]], aspect["reviews"]]
        for aspect in aspects
    ]
    return Section(
        f"Run {name}",
        f"{manifest['model']}, preset {manifest['preset']}, seed {manifest['seed']}: {manifest['seconds']:.1f} s on "
        f"{manifest['workers']} x {manifest['device']}. Best epoch {manifest['best_epoch']} of {len(history['epoch'])}."
        + (" Fitted on all rows, so it has no test error." if manifest["all_rows"] else ""),
        charts=charts,
        listings={"Settings": yaml.safe_dump(manifest["config"], sort_keys=False)},
        appendix=[Table("Aspects", ["Aspect", "Domain", "Training reviews"], rows)]
        * (manifest["model"] == "rb-jtf"),
    )
