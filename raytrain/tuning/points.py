"""Which trials a sweep runs, given those that are in its ledger."""

import math
import random
from collections.abc import Iterator
from typing import Any

from raytrain.io.folders import fingerprint
from raytrain.tuning.ledger import Ledger
from raytrain.tuning.spec import Entry, Range, Spec

Config = dict[str, Any]  # What Tune knows of a trial.


def trial_config(
    entry: Entry, variant: str, point: int, seed: int, settings: dict[str, Any], *, save: bool
) -> Config:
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
    return (
        sum(len(e.points()) if e.is_listed else e.trials for e in spec.models)
        * len(spec.seeds)
        * variants
    )


def trials(spec: Spec, variants: list[str], ledger: Ledger) -> Iterator[Config]:
    """Lazily, so that Optuna sees the latest results. Trials that can share an actor's batches come together."""
    for variant in variants:
        for entry in spec.models:
            if entry.is_listed:
                points = list(enumerate(entry.points()))
                if spec.scheduler:  # ASHA judges by earlier trials, and would stop none of a grid that keeps improving.
                    random.Random(0).shuffle(points)
                save = len(points) == 1 and spec.keep == "finalists"  # It has won already.
                configs: Iterator[Config] = (
                    trial_config(entry, variant, number, seed, point, save=save)
                    for seed in spec.seeds
                    for number, point in points
                )
            else:
                configs = _sampled(entry, variant, spec.seeds, ledger)
            yield from (config for config in configs if config["trial"] not in ledger)


def _sampled(entry: Entry, variant: str, seeds: list[int], ledger: Ledger) -> Iterator[Config]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = (
        optuna.samplers.TPESampler if entry.search == "optuna" else optuna.samplers.RandomSampler
    )
    study = optuna.create_study()
    earlier = {
        r.point: r.settings
        for r in ledger.values()
        if (r.label, r.variant) == (entry.label, variant)
    }
    running: dict[int, list[Config]] = {}
    for number in range(entry.trials):
        for point, configs in list(running.items()):
            if all(config["trial"] in ledger for config in configs):
                rmse = sum(
                    ledger[config["trial"]].valid_rmse for config in running.pop(point)
                ) / len(seeds)
                study.tell(point, rmse if math.isfinite(rmse) else 1e30)
        # A resumed search replays its points. Each has its own seed, so new ones don't repeat them.
        study.sampler = sampler(seed=number)
        if number in earlier:
            study.enqueue_trial(
                {key: _as_parameter(entry, key, value) for key, value in earlier[number].items()}
            )
        asked = study.ask()
        point_settings = {key: _suggest(asked, key, values) for key, values in entry.space.items()}
        settings = entry.config(point_settings).model_dump(mode="json", include=set(entry.space))
        running[number] = [
            trial_config(entry, variant, number, seed, settings, save=False) for seed in seeds
        ]
        yield from running[number]


def _suggest(trial: Any, key: str, values: Range | list[Any]) -> Any:
    if isinstance(values, list):
        return values[trial.suggest_categorical(key, range(len(values)))]
    if values.whole:
        return trial.suggest_int(key, int(values.low), int(values.high), log=values.log)
    return trial.suggest_float(key, values.low, values.high, log=values.log)


def _as_parameter(entry: Entry, key: str, value: Any) -> Any:
    values = entry.space[key]
    if isinstance(values, Range):
        return value
    return [entry.read(key, option) for option in values].index(value)
