"""The test errors of a sweep's winners, each pooled over its seeds."""

from dataclasses import dataclass

import numpy as np

from raytrain.evaluation import intervals
from raytrain.evaluation.intervals import Estimate, Floats
from raytrain.evaluation.scores import Scores
from raytrain.inference.run import load
from raytrain.io.folders import read_manifest
from raytrain.io.paths import StoragePath


@dataclass(frozen=True)
class Finalist:
    label: str
    variant: str
    rmse: Estimate
    against_biases: Estimate
    against_first: Estimate | None  # The sweep's first model, on the same data.


def finalists(sweep: StoragePath) -> list[Finalist]:
    """None unless the sweep had `keep: finalists`."""
    found, firsts = [], dict[str, Floats]()
    for winner in read_manifest(sweep, "sweep")["winners"]:
        seeds = [
            Scores.of(run)
            for run in (load(sweep / name) for name in winner["runs"])
            if run.has_test_rows
        ]
        if not seeds:
            continue
        errors, author = (
            np.sqrt(np.mean([np.square(scores.errors) for scores in seeds], axis=0)),
            seeds[0].author,
        )
        first = firsts.setdefault(winner["variant"], errors)
        found.append(
            Finalist(
                winner["label"],
                winner["variant"],
                intervals.rmse(errors, author),
                intervals.rmse_difference(errors, seeds[0].baselines["biases"], author),
                None if first is errors else intervals.rmse_difference(errors, first, author),
            )
        )
    return found
