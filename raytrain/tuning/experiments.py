"""A sweep as experiments of Ray Tune, each with its search space, searcher and scheduler.

A model's search on one variant is an experiment of its own, as its trials are compared with each
other alone: a model that starts slowly need not be the worse. Trials that no searcher or scheduler
compares all share one experiment, so that they fill the cluster together.
"""

import copy
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search import BasicVariantGenerator, Repeater, SearchAlgorithm, Searcher
from ray.tune.search.optuna import OptunaSearch

from raytrain.tuning.spec import Entry, Range, Spec
from raytrain.tuning.trial_config import TrialConfig

_NO_LAST_RUNG = 10**9  # Epochs. A model's own settings end its trials.


@dataclass(frozen=True)
class Experiment:
    """What one Tuner is given."""

    name: str
    entries: Sequence[Entry]
    variants: Sequence[str]
    n_trials: int
    searcher: Searcher | SearchAlgorithm
    num_samples: int
    param_space: dict[str, Any] = field(default_factory=dict)
    scheduler: TrialScheduler | None = None


class ListedSearch(Searcher):
    """Suggests the given configs, in order.

    Tune's `grid_search` can't be shuffled, vary one setting at a time, or span several models.
    """

    def __init__(self, configs: Sequence[TrialConfig]) -> None:
        super().__init__()
        self.configs = configs
        self.n_suggested = 0

    def suggest(self, trial_id: str) -> Any:
        """Return the next config."""
        self.n_suggested += 1
        return self.configs[self.n_suggested - 1].to_tune()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Learn nothing."""

    def save(self, checkpoint_path: str) -> None:
        """Store how far the list has come."""
        Path(checkpoint_path).write_text(str(self.n_suggested))

    def restore(self, checkpoint_path: str) -> None:
        """Go on from where `save` was called."""
        self.n_suggested = int(Path(checkpoint_path).read_text())


def listed_experiment(
    name: str, spec: Spec, configs: Sequence[TrialConfig], scheduler: TrialScheduler | None = None
) -> Experiment:
    """Return the experiment that runs these configs."""
    labels = {config.label for config in configs}
    return Experiment(
        name=name,
        entries=[entry for entry in spec.models if entry.label in labels],
        variants=list(dict.fromkeys(config.variant for config in configs)),
        n_trials=len(configs),
        searcher=ListedSearch(configs),
        num_samples=len(configs),
        scheduler=scheduler,
    )


def plan_experiments(
    spec: Spec,
    variants: Sequence[str],
    searcher: Searcher | SearchAlgorithm | None = None,
    scheduler: TrialScheduler | None = None,
) -> list[Experiment]:
    """Return the sweep's experiments. Each gets a copy of the user's searcher and scheduler."""
    experiments: list[Experiment] = []
    uncompared: list[TrialConfig] = []
    for variant in variants:
        for entry in spec.models:
            name = f"search-{len(experiments)}"
            own_scheduler = copy.deepcopy(scheduler) or _asha(spec)
            if not entry.is_listed:
                own_searcher = copy.deepcopy(searcher) or _searcher(spec, entry)
                experiments.append(
                    _sampled(name, spec, entry, variant, own_searcher, own_scheduler)
                )
            elif scheduler and entry.search == "grid" and len(entry.points()) > 1:
                experiments.append(_grid(name, spec, entry, variant, own_scheduler))
            elif own_scheduler and len(entry.points()) > 1:
                configs = _listed(spec, entry, variant, shuffled=True)
                experiments.append(listed_experiment(name, spec, configs, own_scheduler))
            else:
                uncompared += _listed(spec, entry, variant, shuffled=False)
    if uncompared:
        experiments.append(listed_experiment("listed", spec, uncompared))
    return experiments


def _listed(spec: Spec, entry: Entry, variant: str, *, shuffled: bool) -> list[TrialConfig]:
    """List a model's trials. Those with one seed come together, as they can share batches."""
    points = list(enumerate(entry.points()))
    if shuffled:
        # A scheduler judges by earlier trials, and would stop none of a grid that keeps improving.
        random.Random(0).shuffle(points)
    has_won_already = len(points) == 1 and spec.keep == "finalists"
    return [
        TrialConfig(entry.label, variant, seed, point, number, save=has_won_already)
        for seed in spec.seeds
        for number, point in points
    ]


def _grid(
    name: str, spec: Spec, entry: Entry, variant: str, scheduler: TrialScheduler | None
) -> Experiment:
    """Return Tune's own grid. Some of its schedulers, such as PBT, take no other searcher."""
    points = entry.points()
    random.Random(0).shuffle(points)
    values = {key: {repr(point[key]): point[key] for point in points} for key in entry.space}
    grids = {key: tune.grid_search(list(distinct.values())) for key, distinct in values.items()}
    seeds: Any = tune.grid_search(spec.seeds)
    return Experiment(
        name=name,
        entries=[entry],
        variants=[variant],
        n_trials=len(points) * len(spec.seeds),
        searcher=BasicVariantGenerator(),
        num_samples=1,
        param_space=TrialConfig(entry.label, variant, seeds, grids).to_tune(),
        scheduler=scheduler,
    )


def _sampled(
    name: str,
    spec: Spec,
    entry: Entry,
    variant: str,
    searcher: Searcher | SearchAlgorithm,
    scheduler: TrialScheduler | None,
) -> Experiment:
    """Return an experiment in which each point that the searcher suggests runs with every seed."""
    n_trials = entry.trials * len(spec.seeds)
    seed: Any = spec.seeds[0]
    num_samples = n_trials
    if not isinstance(searcher, Searcher):
        seed = tune.grid_search(spec.seeds)
        num_samples = entry.trials
    elif len(spec.seeds) > 1:
        searcher = Repeater(searcher, repeat=len(spec.seeds))
    domains = {key: _domain(entry, key) for key in entry.space}
    space = TrialConfig(entry.label, variant, seed, domains).to_tune()
    return Experiment(name, [entry], [variant], n_trials, searcher, num_samples, space, scheduler)


def _domain(entry: Entry, key: str) -> Any:
    values = entry.space[key]
    if not isinstance(values, Range):
        return tune.choice([entry.normalised_value(key, value) for value in values])
    if values.whole:
        whole = tune.lograndint if values.log else tune.randint
        return whole(int(values.low), int(values.high) + 1)
    return (tune.loguniform if values.log else tune.uniform)(values.low, values.high)


def _searcher(spec: Spec, entry: Entry) -> Searcher | SearchAlgorithm:
    if entry.search == "optuna":
        return OptunaSearch(metric=spec.task.best_key, mode=spec.task.mode, seed=0)
    return BasicVariantGenerator(constant_grid_search=True, random_state=0)


def _asha(spec: Spec) -> ASHAScheduler | None:
    if spec.scheduler is None:
        return None
    return ASHAScheduler(
        max_t=_NO_LAST_RUNG,
        grace_period=spec.scheduler.grace,
        reduction_factor=spec.scheduler.reduction,
    )
