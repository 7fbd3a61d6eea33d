"""Which trials a sweep has yet to run, given those that are in its ledger."""

import math
import random
from collections.abc import Iterator
from typing import Any

from raytrain.io.manifest import fingerprint
from raytrain.tuning.ledger import Ledger
from raytrain.tuning.spec import Entry, Range, Spec

TrialConfig = dict[str, Any]  # What Tune knows of a trial.

_COST_OF_FAILURE = 1e30  # Optuna takes no infinity.


def trial_config(
    entry: Entry, variant: str, point: int, seed: int, settings: dict[str, Any], *, save: bool
) -> TrialConfig:
    """Describe a trial, with an id that follows from the rest. With `save`, it writes a RUN."""
    config = {
        "label": entry.label,
        "model": entry.model,
        "variant": variant,
        "point": point,
        "seed": seed,
        "settings": settings,
    }
    return config | {"trial": fingerprint(config), "save": save}


def count_trials(spec: Spec, variants: int) -> int:
    """Return the number of trials in the whole sweep."""
    points = sum(len(entry.points()) if entry.is_listed else entry.trials for entry in spec.models)
    return points * len(spec.seeds) * variants


def remaining_trials(spec: Spec, variants: list[str], ledger: Ledger) -> Iterator[TrialConfig]:
    """Yield the trials lazily, so that Optuna sees the latest results.

    Trials that can share an actor's cached batches come together.
    """
    for variant in variants:
        for entry in spec.models:
            if entry.is_listed:
                configs = _listed(spec, entry, variant)
            else:
                configs = _sampled(entry, variant, spec.seeds, ledger)
            yield from (config for config in configs if config["trial"] not in ledger)


def _listed(spec: Spec, entry: Entry, variant: str) -> Iterator[TrialConfig]:
    points = list(enumerate(entry.points()))
    if spec.scheduler:
        # ASHA judges by earlier trials, and would stop none of a grid that keeps improving.
        random.Random(0).shuffle(points)
    has_won_already = len(points) == 1 and spec.keep == "finalists"
    for seed in spec.seeds:
        for number, point in points:
            yield trial_config(entry, variant, number, seed, point, save=has_won_already)


def _sampled(entry: Entry, variant: str, seeds: list[int], ledger: Ledger) -> Iterator[TrialConfig]:
    import optuna
    from optuna.samplers import RandomSampler, TPESampler

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = TPESampler if entry.search == "optuna" else RandomSampler
    study = optuna.create_study()
    recorded = {
        record.point: record.settings
        for record in ledger.values()
        if record.label == entry.label and record.variant == variant
    }
    running: dict[int, list[TrialConfig]] = {}
    for number in range(entry.trials):
        for point, configs in list(running.items()):
            if all(config["trial"] in ledger for config in configs):
                metric = ledger.metric([ledger[config["trial"]] for config in running.pop(point)])
                cost = ledger.task.as_cost(metric)
                study.tell(point, cost if math.isfinite(cost) else _COST_OF_FAILURE)

        # A resumed search replays its points. Each has its own seed, so new ones don't repeat them.
        study.sampler = sampler(seed=number)
        if number in recorded:
            study.enqueue_trial(_as_parameters(entry, recorded[number]))
        asked = study.ask()
        settings = entry.normalised({key: _suggest(asked, key, entry) for key in entry.space})
        running[number] = [
            trial_config(entry, variant, number, seed, settings, save=False) for seed in seeds
        ]
        yield from running[number]


def _suggest(trial: Any, key: str, entry: Entry) -> Any:
    values = entry.space[key]
    if isinstance(values, list):
        return values[trial.suggest_categorical(key, range(len(values)))]
    if values.whole:
        return trial.suggest_int(key, int(values.low), int(values.high), log=values.log)
    return trial.suggest_float(key, values.low, values.high, log=values.log)


def _as_parameters(entry: Entry, settings: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `_suggest`: Optuna knows a listed value by its index."""
    parameters = dict(settings)
    for key, values in entry.space.items():
        if not isinstance(values, Range):
            options = [entry.normalised_value(key, option) for option in values]
            parameters[key] = options.index(settings[key])
    return parameters
