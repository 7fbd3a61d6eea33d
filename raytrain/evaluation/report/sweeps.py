"""The section about a sweep."""

import json
from collections import defaultdict
from statistics import fmean
from typing import Any

import yaml

from raytrain.evaluation.finalists import finalists
from raytrain.evaluation.report.parts import Chart, Section, Series, Table
from raytrain.evaluation.report.runs import PAIRED
from raytrain.io.folders import read_manifest
from raytrain.io.paths import StoragePath

_MOST_ROWS = 5_000
_MOST_CATEGORIES = 9


def section(place: StoragePath) -> Section:
    manifest, best = read_manifest(place, "sweep"), read_manifest(place / "best", "run")
    trials = (place / "trials.parquet").read_parquet().drop_columns("curve").to_pylist()
    for trial in trials:
        trial["settings"] = json.loads(trial["settings"])
    counts = ", ".join(f"{count:,} {status}" for status, count in manifest["statuses"].items())
    winner = next(winner for winner in manifest["winners"] if winner["best"])
    tables, charts = _finalists(place, manifest)
    for entry in manifest["config"]["models"]:
        own = [trial for trial in trials if trial["label"] == entry["label"]]
        charts += [
            _sensitivity(entry, key, own, manifest["bases"].get(entry["label"]))
            for key in entry["space"]
        ]
    return Section(
        f"Sweep {place.name}",
        f"{len(trials):,} trials on {manifest['data']['address']}: {counts}. The best is {winner['label']}, with a "
        f"validation RMSE of {winner['valid_rmse']:.4f}. Test rows chose nothing.",
        [*tables, _trials(trials)],
        charts,
        {
            f"The best config, for raytrain train {best['model']} --config": yaml.safe_dump(
                best["config"], sort_keys=False
            )
        },
    )


def _finalists(place: StoragePath, manifest: dict[str, Any]) -> tuple[list[Table], list[Chart]]:
    if not (found := finalists(place)):
        return [], []
    rows = [
        [
            f.label,
            f.variant,
            f.rmse.text(),
            f.against_biases.judged(),
            f.against_first.judged() if f.against_first else "",
        ]
        for f in found
    ]
    header = ["Model", "Data", "Test RMSE", "Against biases", f"Against {found[0].label}"]
    note = f"Each model's best settings, pooled over {len(manifest['config']['seeds'])} seed(s). {PAIRED}"
    variants, labels = (
        list(dict.fromkeys(getattr(f, name) for f in found)) for name in ("variant", "label")
    )
    series = [
        Series(label, [(f.variant, f.rmse.value) for f in found if f.label == label])
        for label in labels
    ]
    return [Table("Finalists", header, rows, note)], [
        Chart("Finalists", "data", "test RMSE", series, variants)
    ] * (len(variants) > 1)


def _sensitivity(
    entry: dict[str, Any], key: str, trials: list[dict[str, Any]], base: dict[str, Any] | None
) -> Chart:
    """With the other settings at `base` or, without one, at their best."""
    if base:
        trials = [
            t
            for t in trials
            if all(value == base[other] for other, value in t["settings"].items() if other != key)
        ]
    by_point = defaultdict(list)
    for trial in trials:
        by_point[trial["variant"], trial["point"], json.dumps(trial["settings"][key])].append(
            trial["valid_rmse"]
        )
    by_variant: dict[str, list[tuple[Any, float]]] = defaultdict(list)
    for (variant, _, value), errors in by_point.items():
        if None not in errors:
            by_variant[variant].append((json.loads(value), fmean(errors)))
    values = [json.loads(value) for value in dict.fromkeys(value for *_, value in by_point)]
    numeric = all(isinstance(value, int | float) for value in values)
    listed = not numeric or (
        isinstance(entry["space"][key], list) and len(values) <= _MOST_CATEGORIES
    )
    values = sorted(values) if numeric else values
    series = []
    for variant, points in by_variant.items():
        if listed:
            points = [
                (v, min(errors))
                for v in values
                if (errors := [error for x, error in points if x == v])
            ]
        series.append(Series(variant or "validation", points, line=listed))
    failed = [v for v in values if listed and not any(x == v for s in series for x, _ in s.points)]
    others = (
        ""
        if len(entry["space"]) == 1 or not listed
        else ", others fixed"
        if base
        else ", others at their best"
    )
    label = key + (f" (failed at {', '.join(map(str, failed))})" if failed else "")
    return Chart(
        f"{entry['label']}: {key}{others}",
        label,
        "validation RMSE",
        series,
        values if listed else None,
        log_x=True,
    )


def _trials(trials: list[dict[str, Any]]) -> Table:
    shown = sorted(trials, key=lambda trial: (trial["valid_rmse"] is None, trial["valid_rmse"]))[
        :_MOST_ROWS
    ]
    keys = list(dict.fromkeys(key for trial in shown for key in trial["settings"]))
    front = [
        name
        for name in ("label", "variant", "seed")
        if name == "label" or len({t[name] for t in shown}) > 1
    ]
    back = ["valid_rmse", "status", "epochs_run", "seconds", "error"]
    rows = [
        [
            *(t[name] for name in front),
            *(_setting(t["settings"], key) for key in keys),
            *(t[name] for name in back),
        ]
        for t in shown
    ]
    cut = (
        f" These are the best {len(shown):,}; trials.parquet has all."
        if len(shown) < len(trials)
        else ""
    )
    return Table("Trials", [*front, *keys, *back], rows, f"Click a heading to sort.{cut}")


def _setting(settings: dict[str, Any], key: str) -> str:
    return (
        ""
        if key not in settings
        else f"{settings[key]:.4g}"
        if isinstance(settings[key], float)
        else str(settings[key])
    )
