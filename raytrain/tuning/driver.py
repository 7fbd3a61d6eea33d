"""Running trials with Ray Tune, which places them, reuses actors and stops the losers.

The ledger, not Tune, remembers the trials. So none of the classes here has state to save.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import fields
from itertools import chain
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch
from uuid import uuid4

from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search import Searcher

from raytrain.errors import StorageError
from raytrain.io.paths import StoragePath
from raytrain.models.tasks import Task
from raytrain.tuning.ledger import Ledger, TrialRecord
from raytrain.tuning.points import TrialConfig
from raytrain.tuning.spec import Asha
from raytrain.tuning.trial import SweepContext, run_trial

_NEVER = 10**9  # Epochs or seconds.


class _Unsaved:
    """Tune writes a pickle of its searcher, scheduler and callbacks. This keeps one's state out."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _QueueSearcher(_Unsaved, Searcher):
    """Hands Tune the given configs in order, with at most `most` running at once."""

    def __init__(self, configs: Iterator[TrialConfig], task: Task, most: int | None) -> None:
        super().__init__(metric=task.best_key, mode=task.mode)
        self.configs = configs
        self.most = most
        self.running: set[str] = set()

    def suggest(self, trial_id: str) -> Any:
        if self.most and len(self.running) >= self.most:
            return None
        self.running.add(trial_id)
        return next(self.configs, Searcher.FINISHED)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.running.discard(trial_id)

    def save(self, checkpoint_path: str) -> None:
        pass


class _GroupedAsha(_Unsaved, FIFOScheduler):
    """ASHA for each model and variant apart: a model that starts slowly need not be the worse."""

    def __init__(self, asha: Asha, context: SweepContext, ledger: Ledger) -> None:
        super().__init__()
        task = context.spec.task
        self.asha = asha
        self.context = context
        self.stopped: set[str] = set()
        self.groups: dict[tuple[str, str], ASHAScheduler] = defaultdict(
            lambda: ASHAScheduler(
                "epoch", task.best_key, task.mode, _NEVER, asha.grace, asha.reduction
            )
        )
        for record in ledger.values():  # A resumed sweep's trials compete with the earlier ones.
            earlier = SimpleNamespace(trial_id=record.trial, config=vars(record) | {"save": False})
            self.on_trial_add(None, earlier)
            best = task.worst
            for epoch, metric in enumerate(record.curve, 1):
                best = min(best, metric, key=task.as_cost)
                self._decide(earlier, {"epoch": epoch, task.best_key: best})

    def _group(self, trial: Any) -> Any:
        return self.groups[trial.config["label"], trial.config["variant"]]

    def _decide(self, trial: Any, result: dict[str, Any]) -> str:
        if trial.config["save"] or result.get("done") or not self.asha.is_rung(result["epoch"]):
            return str(self.CONTINUE)
        return str(self._group(trial).on_trial_result(None, trial, result))

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._group(trial).on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = self._decide(trial, result)
        if decision == self.STOP:
            self.stopped.add(trial.config["trial"])
            if self.context.placement.workers > 1:
                self.context.stop_file(trial.config["trial"]).write_bytes(b"")
                return str(self.CONTINUE)
        return decision


class _Recorder(_Unsaved, tune.Callback):
    """Makes a TrialRecord of each trial that ends."""

    def __init__(
        self, context: SweepContext, stopped: set[str], record: Callable[[TrialRecord], None]
    ) -> None:
        self.context = context
        self.stopped = stopped
        self.record = record
        self.last_results: dict[str, dict[str, Any]] = {}
        self.storage_error: str | None = None

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self.last_results[trial.trial_id] = result

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        outcome = {"status": "finished"} | self.last_results.pop(trial.trial_id)
        if outcome["status"] == "finished" and trial.config["trial"] in self.stopped:
            outcome["status"] = "stopped"
        self._close(trial, outcome)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        crash = {"status": "crashed", "error": "the trial's process died twice"}
        self._close(trial, self.last_results.pop(trial.trial_id, {}) | crash)

    def _close(self, trial: Any, outcome: dict[str, Any]) -> None:
        """A trial that storage has failed is not recorded, so that it resumes with the sweep."""
        if "storage_error" in outcome:
            self.storage_error = outcome["storage_error"]
            return
        known = outcome | trial.config
        names = [field.name for field in fields(TrialRecord) if field.name in known]
        try:
            self.record(TrialRecord(**{name: known[name] for name in names}))
            self.context.trial_folder(trial.config["trial"]).remove()
        except OSError as error:
            self.storage_error = str(error)


def _unsaved(callback: tune.Callback) -> tune.Callback:
    """Wrap a callback so that Tune's pickles don't hold it. A logger's has its keys and tokens."""

    class Unsaved(type(callback)):  # type: ignore[misc]
        def __reduce_ex__(self, protocol: Any) -> Any:
            return tune.Callback, ()

    wrapped: tune.Callback = object.__new__(Unsaved)
    wrapped.__dict__ = callback.__dict__  # The same state, so the caller's object sees it all.
    return wrapped


def run_trials(
    configs: Iterator[TrialConfig],
    context: SweepContext,
    ledger: Ledger,
    record: Callable[[TrialRecord], None],
    *,
    slots: int,
    storage: StoragePath,
    callbacks: list[tune.Callback],
) -> None:
    """Run the trials, `slots` at a time, and call `record` as each one ends."""
    first = next(configs, None)
    if first is None:
        return
    spec = context.spec
    placement = context.placement
    scheduler = _GroupedAsha(spec.scheduler, context, ledger) if spec.scheduler else None
    recorder = _Recorder(context, scheduler.stopped if scheduler else set(), record)

    def until_storage_fails() -> Iterator[TrialConfig]:
        for config in configs:
            if recorder.storage_error:
                return
            yield config

    resources = {"CPU": placement.cpus, "GPU": placement.gpus}
    most = spec.concurrency
    if placement.workers > 1:
        # Its workers bring their own resources. A waiting trial must not hold any that they need.
        resources = {"node:__internal_head__": 0.001}
        most = min(slots, spec.concurrency or slots)

    trainable = tune.with_parameters(run_trial, context=context)
    tune_config = tune.TuneConfig(
        search_alg=_QueueSearcher(chain([first], until_storage_fails()), spec.task, most),
        scheduler=scheduler,
        num_samples=-1,
        reuse_actors=True,
        trial_name_creator=lambda trial: trial.config["trial"],
        trial_dirname_creator=lambda trial: trial.config["trial"],
    )
    environment = {
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_GLOBAL_CHECKPOINT_S": str(_NEVER),
        "TUNE_MAX_PENDING_TRIALS_PG": str(slots),
        "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
        "RAY_AIR_NEW_OUTPUT": "0",  # The new output ignores verbose=0.
    }
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with patch.dict(os.environ, environment):
        run_config = tune.RunConfig(
            name=uuid4().hex,
            storage_path=storage.path,
            storage_filesystem=storage.filesystem,
            callbacks=[recorder, *map(_unsaved, callbacks)],
            failure_config=tune.FailureConfig(max_failures=1),
            verbose=0,
        )
        placed = tune.with_resources(trainable, tune.PlacementGroupFactory([resources]))
        tune.Tuner(placed, tune_config=tune_config, run_config=run_config).fit()
    if recorder.storage_error:
        raise StorageError(
            "the sweep has stopped; once this is mended, the same command resumes it: "
            f"{recorder.storage_error}"
        )
