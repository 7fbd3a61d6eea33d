"""The section about a sweep."""

import json
from collections import defaultdict
from statistics import fmean
from typing import Any

import yaml

from raytrain.evaluation.finalists import Finalist, finalists
from raytrain.evaluation.report.parts import Chart, HtmlTable, Section, Series, number
from raytrain.evaluation.report.runs import PAIRED
from raytrain.io import layout
from raytrain.io.manifest import StoredFolder
from raytrain.models.tasks import TASKS, Task

_MOST_ROWS = 5_000
_MOST_CATEGORIES = 9

Trial = dict[str, Any]  # A row of the sweep's table of trials.


def section(sweep: StoredFolder) -> Section:
    """Describe a sweep: its finalists, a plot for each setting, its trials and its best config."""
    manifest = sweep.manifest
    task = TASKS[manifest["task"]]
    trials = sweep.read_parquet(layout.TRIALS).drop_columns("curve").to_pylist()
    for trial in trials:
        trial["settings"] = json.loads(trial["settings"])

    tables = []
    charts = []
    scored = finalists(sweep)
    if scored:
        tables.append(_finalists_table(scored, len(manifest["config"]["seeds"])))
    if len({finalist.variant for finalist in scored}) > 1:
        charts.append(_finalists_chart(scored))
    for entry in manifest["config"]["models"]:
        own = [trial for trial in trials if trial["label"] == entry["label"]]
        base = manifest["bases"].get(entry["label"])
        charts += [_sensitivity(task, entry, key, own, base) for key in entry["space"]]

    statuses = ", ".join(f"{count:,} {status}" for status, count in manifest["statuses"].items())
    winner = next(winner for winner in manifest["winners"] if winner["best"])
    text = (
        f"{len(trials):,} trials on {manifest['data']['address']}: {statuses}. "
        f"The best is {winner['label']}, with a validation {task.label} of "
        f"{winner[task.valid_key]:.4f}. Test rows chose nothing."
    )
    best = StoredFolder.open(sweep.path / layout.BEST_RUN, "run").manifest
    caption = f"The best config, for raytrain train {best['model']} --config"
    listings = {caption: yaml.safe_dump(best["config"], sort_keys=False)}
    tables.append(_trials_table(task, trials))
    return Section(f"Sweep {sweep.path.name}", text, tables, charts, listings)


def _finalists_table(scored: list[Finalist], n_seeds: int) -> HtmlTable:
    header = ["Model", "Data", "Test RMSE", "Against biases", f"Against {scored[0].label}"]
    rows = []
    for each in scored:
        against_first = each.against_first.judged() if each.against_first else ""
        figures = [each.rmse.text(), each.against_biases.judged(), against_first]
        rows.append([each.label, each.variant, *figures])
    note = f"Each model's best settings, pooled over {n_seeds} seed(s). {PAIRED}"
    return HtmlTable("Finalists", header, rows, note)


def _finalists_chart(scored: list[Finalist]) -> Chart:
    points = defaultdict(list)
    for finalist in scored:
        points[finalist.label].append((finalist.variant, finalist.rmse.value))
    variants = list(dict.fromkeys(finalist.variant for finalist in scored))
    series = [Series(label, own) for label, own in points.items()]
    return Chart("Finalists", "data", "test RMSE", series, variants)


def _sensitivity(
    task: Task, entry: dict[str, Any], key: str, trials: list[Trial], base: dict[str, Any] | None
) -> Chart:
    """Plot the metric against one setting, with the others at `base` or else at their best."""
    if base:
        trials = [trial for trial in trials if _is_at_base(trial["settings"], base, but=key)]
    values = _distinct([trial["settings"][key] for trial in trials])
    is_numeric = all(isinstance(value, int | float) for value in values)
    is_short_list = isinstance(entry["space"][key], list) and len(values) <= _MOST_CATEGORIES
    is_categorical = is_short_list or not is_numeric
    if is_numeric:
        values.sort()

    series = []
    for variant, points in _means_over_seeds(task, key, trials).items():
        if is_categorical:
            points = _best_at_each(task, values, points)
        series.append(Series(variant or "validation", points, line=is_categorical))

    title = f"{entry['label']}: {key}"
    x_label = key
    if is_categorical:
        if len(entry["space"]) > 1:
            title += ", others fixed" if base else ", others at their best"
        plotted = [value for each in series for value, _ in each.points]
        failed = [str(value) for value in values if value not in plotted]
        if failed:
            x_label += f" (failed at {', '.join(failed)})"
    categories = values if is_categorical else None
    return Chart(title, x_label, f"validation {task.label}", series, categories, log_x=True)


def _is_at_base(settings: dict[str, Any], base: dict[str, Any], but: str) -> bool:
    return all(value == base[key] for key, value in settings.items() if key != but)


def _distinct(values: list[Any]) -> list[Any]:
    """Drop repeats, also among lists."""
    return list({json.dumps(value): value for value in values}.values())


def _means_over_seeds(
    task: Task, key: str, trials: list[Trial]
) -> dict[str, list[tuple[Any, float]]]:
    """For each variant, return each point's value of `key` and its metric, unless a seed failed."""
    seeds_of_point = defaultdict(list)
    for trial in trials:
        seeds_of_point[trial["variant"], trial["point"]].append(trial)
    by_variant = defaultdict(list)
    for (variant, _), seeds in seeds_of_point.items():
        metrics = [trial[task.valid_key] for trial in seeds]
        if None not in metrics:
            by_variant[variant].append((seeds[0]["settings"][key], fmean(metrics)))
    return by_variant


def _best_at_each(
    task: Task, values: list[Any], points: list[tuple[Any, float]]
) -> list[tuple[Any, float]]:
    best = []
    for value in values:
        metrics = [metric for at, metric in points if at == value]
        if metrics:
            best.append((value, min(metrics, key=task.as_cost)))
    return best


def _trials_table(task: Task, trials: list[Trial]) -> HtmlTable:
    def cost(trial: Trial) -> float:
        metric = trial[task.valid_key]
        return task.as_cost(task.worst if metric is None else metric)

    shown = sorted(trials, key=cost)[:_MOST_ROWS]
    varying = [name for name in ("variant", "seed") if len({trial[name] for trial in shown}) > 1]
    before = ["label", *varying]
    keys = list(dict.fromkeys(key for trial in shown for key in trial["settings"]))
    after = [task.valid_key, "status", "epochs_run", "seconds", "error"]
    rows = []
    for trial in shown:
        settings = [number(trial["settings"].get(key, "")) for key in keys]
        rows.append(
            [*(trial[name] for name in before), *settings, *(trial[name] for name in after)]
        )
    note = "Click a heading to sort."
    if len(shown) < len(trials):
        note += f" These are the best {len(shown):,}; {layout.TRIALS} has all."
    return HtmlTable("Trials", [*before, *keys, *after], rows, note)
