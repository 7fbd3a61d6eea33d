"""Running trials with Ray Tune: it places them, reuses actors and stops losers; the ledger remembers them."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import fields
from itertools import accumulate, chain
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch
from uuid import uuid4

from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search import Searcher

from raytrain.io.paths import StoragePath, StorageError
from raytrain.tuning.ledger import Ledger, Record
from raytrain.tuning.points import Config
from raytrain.tuning.spec import Asha
from raytrain.tuning.trial import Context, is_rung, run_trial

_LONGEST = 10**9  # Epochs. Trials end by themselves.


class _Queue(Searcher):
    def __init__(self, configs: Iterator[Config], most: int | None) -> None:
        super().__init__(metric="best_rmse", mode="min")
        self.configs, self.most, self.live = configs, most, set[str]()

    def suggest(self, trial_id: str) -> Any:
        if self.most and len(self.live) >= self.most:
            return None
        self.live.add(trial_id)
        return next(self.configs, Searcher.FINISHED)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.live.discard(trial_id)

    def save(self, checkpoint_path: str) -> None:
        """The ledger is the only state."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Halving(FIFOScheduler):
    """ASHA for each model and variant apart: a model that starts slowly is not thereby the worse one."""

    def __init__(self, asha: Asha, context: Context, ledger: Ledger) -> None:
        super().__init__()
        self.asha, self.context, self.asked_to_stop = asha, context, set[str]()
        self.groups: dict[tuple[str, str], ASHAScheduler] = defaultdict(
            lambda: ASHAScheduler("epoch", "best_rmse", "min", _LONGEST, asha.grace, asha.reduction)
        )
        for record in ledger.values():
            earlier = SimpleNamespace(trial_id=record.trial, config=vars(record) | {"save": False})
            self.on_trial_add(None, earlier)
            for epoch, rmse in enumerate(accumulate(record.curve, min), 1):
                self._judge(earlier, {"epoch": epoch, "best_rmse": rmse})

    def _group(self, trial: Any) -> Any:
        return self.groups[trial.config["label"], trial.config["variant"]]

    def _judge(self, trial: Any, result: dict[str, Any]) -> str:
        judged = (
            is_rung(self.asha, result["epoch"])
            and not trial.config["save"]
            and not result.get("done")
        )
        return (
            str(self._group(trial).on_trial_result(None, trial, result))
            if judged
            else self.CONTINUE
        )

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._group(trial).on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = self._judge(trial, result)
        if decision == self.STOP:
            self.asked_to_stop.add(trial.config["trial"])
            if self.context.plan.workers > 1:
                (self.context.folder(trial.config["trial"]) / "stop").write_bytes(b"")
                return self.CONTINUE
        return decision

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Recorder(tune.Callback):
    def __init__(
        self, context: Context, stopped: set[str], record: Callable[[Record], None]
    ) -> None:
        self.context, self.stopped, self.record = context, stopped, record
        self.results: dict[str, dict[str, Any]] = {}
        self.storage_error: str | None = None

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self.results[trial.trial_id] = result

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        outcome = {"status": "finished"} | self.results.pop(trial.trial_id)
        if outcome["status"] == "finished" and trial.config["trial"] in self.stopped:
            outcome["status"] = "stopped"
        self._close(trial, outcome)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        outcome = self.results.pop(trial.trial_id, {}) | {
            "status": "crashed",
            "error": "the trial's process died twice",
        }
        self._close(trial, outcome)

    def _close(self, trial: Any, outcome: dict[str, Any]) -> None:
        """A trial that storage has failed is not recorded, so that it resumes with the sweep."""
        known = outcome | trial.config
        if "storage_error" in known:
            self.storage_error = known["storage_error"]
            return
        try:
            self.record(
                Record(
                    **{
                        field.name: known[field.name]
                        for field in fields(Record)
                        if field.name in known
                    }
                )
            )
            self.context.folder(trial.config["trial"]).remove()
        except OSError as error:
            self.storage_error = str(error)

    def __getstate__(self) -> dict[str, Any]:
        return {}


def run_trials(
    configs: Iterator[Config],
    context: Context,
    ledger: Ledger,
    record: Callable[[Record], None],
    *,
    slots: int,
    storage: StoragePath,
    callbacks: list[tune.Callback],
) -> None:
    """Returns when `record` has been called for each of `configs`. `slots` is how many fit at once."""
    if (first := next(configs, None)) is None:
        return
    spec, plan = context.spec, context.plan
    scheduler = _Halving(spec.scheduler, context, ledger) if spec.scheduler else None
    most: int | None
    if (
        plan.workers > 1
    ):  # Its workers bring their own resources: a waiting trial must not hold any that they need.
        resources, most = {"node:__internal_head__": 0.001}, min(slots, spec.concurrency or slots)
    else:
        resources, most = {"CPU": plan.cpus, "GPU": plan.gpus}, spec.concurrency
    environment = {
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_GLOBAL_CHECKPOINT_S": str(_LONGEST),
        "TUNE_MAX_PENDING_TRIALS_PG": str(slots),
        "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
        "RAY_AIR_NEW_OUTPUT": "0",  # The new output ignores verbose=0.
    }
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    trainable = tune.with_parameters(run_trial, context=context)
    recorder = _Recorder(context, scheduler.asked_to_stop if scheduler else set(), record)
    later = iter(lambda: None if recorder.storage_error else next(configs, None), None)
    with patch.dict(os.environ, environment):
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([resources])),
            tune_config=tune.TuneConfig(
                search_alg=_Queue(chain([first], later), most),
                scheduler=scheduler,
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["trial"],
                trial_dirname_creator=lambda trial: trial.config["trial"],
            ),
            run_config=tune.RunConfig(
                name=uuid4().hex,
                storage_path=storage.path,
                storage_filesystem=storage.filesystem,
                callbacks=[recorder, *callbacks],
                failure_config=tune.FailureConfig(max_failures=1),
                verbose=0,
            ),
        ).fit()
    if recorder.storage_error:
        raise StorageError(
            f"the sweep's storage failed; the same command resumes it: {recorder.storage_error}"
        )
