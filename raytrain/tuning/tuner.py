"""Running one experiment with Ray Tune's Tuner, or restoring it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import BasicVariantGenerator

from raytrain.data.buckets import read_together
from raytrain.distributed.nodes import HEAD_RESOURCE
from raytrain.distributed.resources import cluster_nodes
from raytrain.io.paths import StoragePath
from raytrain.io.process import environment, silenced
from raytrain.models.registry import model_class
from raytrain.tuning.callbacks import Bookkeeper, SchedulerState, unstored
from raytrain.tuning.context import SweepContext
from raytrain.tuning.experiments import Experiment
from raytrain.tuning.memory import largest_memory
from raytrain.tuning.results import TrialRecord
from raytrain.tuning.trial import Trial

_VARIABLES = {
    # They write several files for each trial, which Tune uploads again with every snapshot.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # It would return from `fit` as if all were done.
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output ignores verbose=0.
}


def run_experiment(
    experiment: Experiment,
    context: SweepContext,
    storage: StoragePath,
    on_end: Callable[[TrialRecord], None],
    callbacks: Sequence[tune.Callback] = (),
) -> list[TrialRecord]:
    """Run the trials that an earlier attempt in `storage` has left, and return all the trials."""
    nodes = cluster_nodes()
    memory = largest_memory(experiment, context, limit=max(node.memory for node in nodes))
    placement = context.placement.reserving(memory, nodes)
    context = replace(context, placement=placement)
    at_once = max(1, placement.jobs_at_once(nodes))  # Nodes that are down now may come back.
    trainable = _trainable(experiment, context)
    bookkeeper = Bookkeeper(context, on_end)
    # A restored Tuner keeps its limit on trials at once, which suits one number of workers.
    folder = storage / f"{experiment.name}-on-{placement.workers}"

    def fit(tuner: tune.Tuner) -> list[TrialRecord]:
        try:
            results = tuner.fit()
        except tune.TuneError:
            bookkeeper.check_storage()
            raise
        return [_record(results[index], bookkeeper) for index in range(len(results))]

    with ExitStack() as stack:
        stack.enter_context(environment(_VARIABLES | {"TUNE_MAX_PENDING_TRIALS_PG": str(at_once)}))
        stack.enter_context(silenced("ray.tune"))
        stack.enter_context(silenced("optuna"))
        callback = stack.enter_context(unstored([bookkeeper, *callbacks]))
        restored = _restore(folder, trainable, experiment)
        if restored:
            records = fit(restored)
            if _is_whole(records, experiment):
                return records
        folder.remove()
        return fit(
            tune.Tuner(
                trainable,
                param_space=experiment.param_space,
                tune_config=_tune_config(experiment, context, at_once),
                run_config=_run_config(experiment, folder, callback),
            )
        )


def _restore(folder: StoragePath, trainable: Any, experiment: Experiment) -> tune.Tuner | None:
    """Return the stored Tuner, unless there is none or its files are cut off or damaged.

    Tune doesn't store a scheduler's state, and one that pauses trials can hang without it. Only
    ASHA's is known to be safe to store, so an experiment with any other starts from its journal.
    """
    if not isinstance(experiment.scheduler, ASHAScheduler | None):
        return None
    if not tune.Tuner.can_restore(folder.path, folder.filesystem):
        return None
    with suppress(Exception):  # A damaged pickle can raise anything.
        tuner = tune.Tuner.restore(
            folder.path,
            trainable,
            param_space=experiment.param_space,
            storage_filesystem=folder.filesystem,
        )
        if len(tuner.get_results()):
            return tuner
    return None


def _is_whole(records: list[TrialRecord], experiment: Experiment) -> bool:
    """Check a restored experiment. Tune's snapshot is several files, of which some may be older."""
    listed = [(each.label, each.variant, each.point, each.seed) for each in records]
    repeats = not experiment.param_space and len(set(listed)) < len(listed)
    return len(records) == experiment.n_trials and not repeats


def _trainable(experiment: Experiment, context: SweepContext) -> Any:
    if context.placement.workers > 1:
        # The workers bring their own resources. A waiting trial must not hold any that they need.
        resources = {HEAD_RESOURCE: 0.001}
        rows = {}
    else:
        resources = context.placement.resources
        rows = {
            variant: _read_rows(experiment, context, variant) for variant in experiment.variants
        }
    trainable = tune.with_parameters(Trial, context=context, rows=rows)
    return tune.with_resources(trainable, tune.PlacementGroupFactory([resources]))


def _read_rows(experiment: Experiment, context: SweepContext, variant: str) -> Any:
    """Read a variant into Ray's object store, from which the trials on a node map one copy."""
    data = context.variants[variant]
    columns = {name for entry in experiment.entries for name in model_class(entry.model).columns}
    # Trials may hold all the CPUs when a lost table has to be read again.
    read = ray.remote(read_together).options(num_cpus=0)
    return read.remote(data.bucket_reader(sorted(columns)), range(len(data.buckets)))


def _tune_config(experiment: Experiment, context: SweepContext, at_once: int) -> tune.TuneConfig:
    task = context.spec.task
    most_trials = context.spec.concurrency
    if context.placement.workers > 1:
        most_trials = min(at_once, most_trials or at_once)
    if most_trials and isinstance(experiment.searcher, BasicVariantGenerator):
        experiment.searcher.max_concurrent = most_trials
    # Tune refuses a second metric for a scheduler that the user has given one.
    has_metric = experiment.scheduler is not None and experiment.scheduler.metric
    return tune.TuneConfig(
        metric=None if has_metric else task.best_key,
        mode=None if has_metric else task.mode,
        search_alg=experiment.searcher,
        scheduler=experiment.scheduler,
        num_samples=experiment.num_samples,
        max_concurrent_trials=most_trials,
        reuse_actors=True,
        trial_dirname_creator=lambda trial: trial.trial_id,
    )


def _run_config(
    experiment: Experiment, folder: StoragePath, callback: tune.Callback
) -> tune.RunConfig:
    callbacks = [callback]
    if isinstance(experiment.scheduler, ASHAScheduler):
        callbacks.append(SchedulerState(experiment.scheduler))
    return tune.RunConfig(
        name=folder.name,
        storage_path=folder.parent.path,
        storage_filesystem=folder.filesystem,
        callbacks=callbacks,
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        failure_config=tune.FailureConfig(max_failures=1),
        verbose=0,
    )


def _record(result: tune.Result, bookkeeper: Bookkeeper) -> TrialRecord:
    metrics = dict(result.metrics or {})
    if result.error:
        cause = getattr(result.error, "cause", None)  # An exception has one, and a death has none.
        error = f"{type(cause).__name__}: {cause}" if cause else "the trial's process died twice"
        metrics |= {"status": "crashed", "error": error}
    trial_id = metrics["trial_id"]
    config = bookkeeper.configs[trial_id]
    return TrialRecord.from_result(trial_id, config, bookkeeper.context.spec, metrics)
