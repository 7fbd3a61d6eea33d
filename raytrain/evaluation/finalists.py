"""The test errors of a sweep's winners, each pooled over its seeds."""

from dataclasses import dataclass

import numpy as np

from raytrain.evaluation import intervals
from raytrain.evaluation.intervals import Estimate, Floats
from raytrain.evaluation.scores import Residuals, has_test_error
from raytrain.inference.run import load
from raytrain.io.manifest import StoredFolder


@dataclass(frozen=True)
class Finalist:
    """One model's best settings on one variant of the data."""

    label: str
    variant: str
    rmse: Estimate
    against_biases: Estimate
    against_first: Estimate | None  # Against the sweep's first model, on the same variant.


def finalists(sweep: StoredFolder) -> list[Finalist]:
    """Score the runs that a sweep with `keep: finalists` has kept, if they predict ratings."""
    found = []
    first_of_variant: dict[str, Floats] = {}
    for winner in sweep.manifest["winners"]:
        runs = (load(sweep.path / name) for name in winner["runs"])
        seeds = [Residuals.of(run) for run in runs if has_test_error(run)]
        if not seeds:
            continue
        errors = np.sqrt(np.mean([np.square(seed.model) for seed in seeds], axis=0))
        author = seeds[0].rows.author
        first = first_of_variant.setdefault(winner["variant"], errors)
        against_first = (
            None if first is errors else intervals.rmse_difference(errors, first, author)
        )
        finalist = Finalist(
            label=winner["label"],
            variant=winner["variant"],
            rmse=intervals.rmse(errors, author),
            against_biases=intervals.rmse_difference(errors, seeds[0].baselines["biases"], author),
            against_first=against_first,
        )
        found.append(finalist)
    return found
