"""How much memory the trials of an experiment ask Ray for."""

from typing import Any

from raytrain.errors import RaytrainError
from raytrain.training.memory import estimate_memory
from raytrain.tuning.context import SweepContext
from raytrain.tuning.experiments import Experiment
from raytrain.tuning.spec import Entry, Range
from raytrain.tuning.trial_config import TrialConfig


def largest_memory(experiment: Experiment, context: SweepContext, limit: float) -> float:
    """Return a worker's bytes in the largest trial, of those that need at most `limit`.

    All trials ask for that, as Tune reuses an actor only for a trial that asks for the same.
    """
    return max(
        _largest_of_model(entry, variant, context, limit)
        for entry in experiment.entries
        for variant in experiment.variants
    )


def _largest_of_model(entry: Entry, variant: str, context: SweepContext, limit: float) -> float:
    """Move each setting in turn to the value that takes the most memory."""

    def memory(point: dict[str, Any]) -> float:
        try:
            job = context.job(TrialConfig(entry.label, variant, seed=0, settings=point))
        except RaytrainError:  # These values rule each other out, and so are no point of the sweep.
            return 0
        need = estimate_memory(job).per_worker(context.placement.workers)
        return need if need <= limit else 0  # Such a trial is refused before it takes any.

    largest = entry.first_point
    for key, values in entry.space.items():
        options = values.probes() if isinstance(values, Range) else values
        largest = max((largest | {key: value} for value in options), key=memory)
    return memory(largest)
