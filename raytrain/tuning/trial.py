"""What Ray Tune runs: one fit, inside a reused actor or on workers of Ray Train."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from ray import tune

from raytrain.data.dataset import PreparedData
from raytrain.data.shard import Shard
from raytrain.distributed.group import ProcessGroup
from raytrain.distributed.resources import Placement, set_threads
from raytrain.errors import DivergedError, StorageError
from raytrain.io.paths import StoragePath
from raytrain.models.registry import model_class
from raytrain.models.shipping import ShippedModels
from raytrain.ops.allocator import tune_allocator
from raytrain.training.fit import fit, load_shard
from raytrain.training.job import Job
from raytrain.training.memory import choose_data_device
from raytrain.training.trainer import Metrics
from raytrain.training.worker import Worker
from raytrain.tuning.points import TrialConfig
from raytrain.tuning.spec import Spec

# A report waits for Tune's answer, so between ASHA's rungs they are spaced out.
_REPORT_SECONDS = 1.0
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class SweepContext:
    """What all the trials of a sweep have in common."""

    spec: Spec
    variants: dict[str, PreparedData]
    placement: Placement
    work: StoragePath
    shipped: ShippedModels

    def job(self, config: TrialConfig) -> Job:
        """Return the job of a trial."""
        entry = next(entry for entry in self.spec.models if entry.label == config["label"])
        return Job(
            model=entry.model,
            preset=entry.preset or "default",
            settings=entry.config(config["settings"]).model_dump(mode="json"),
            data=self.variants[config["variant"]],
            seed=config["seed"],
            gpu_share=self.placement.gpus,
        )

    def trial_folder(self, trial: str) -> StoragePath:
        """Return where a trial keeps its checkpoints and messages, while it runs."""
        return self.work / "running" / trial

    def stop_file(self, trial: str) -> StoragePath:
        """Return the file that asks a trial on several workers to stop."""
        return self.trial_folder(trial) / "stop"

    def run_folder(self, trial: str) -> StoragePath:
        """Return where a trial with `save` writes its RUN."""
        return self.work / "runs" / trial


class _Reporter:
    """Tells Tune of a trial's epochs: at each of ASHA's rungs, and now and then between."""

    def __init__(self, spec: Spec) -> None:
        self.task = spec.task
        self.asha = spec.scheduler
        self.curve: list[float] = []
        self.latest: Metrics = {}
        self.started = self.last_report = time.monotonic()

    def update(self, history: list[Metrics]) -> None:
        for metrics in history[len(self.curve) :]:
            self.curve.append(metrics[self.task.valid_key])
            self.latest = metrics
            is_rung = self.asha is not None and self.asha.is_rung(len(self.curve))
            if is_rung or time.monotonic() > self.last_report + _REPORT_SECONDS:
                tune.report(self.result())
                self.last_report = time.monotonic()

    def result(self) -> dict[str, Any]:
        return self.latest | {
            "epoch": len(self.curve),
            self.task.best_key: min(self.curve, key=self.task.as_cost, default=self.task.worst),
            "seconds": time.monotonic() - self.started,
            "curve": self.curve.copy(),
        }


def run_trial(config: TrialConfig, context: SweepContext) -> None:
    """Run one trial. A failure is reported as a result, which spares the actor and its data."""
    tune_allocator()
    context.shipped.install()
    reporter = _Reporter(context.spec)
    outcome = {"status": "finished"}
    try:
        if context.placement.workers > 1:
            _on_workers(config, context, reporter)
        else:
            _in_this_actor(config, context, reporter)
    except DivergedError as error:
        outcome = {"status": "diverged", "error": str(error)}
    except (StorageError, OSError) as error:
        outcome = {"storage_error": str(error)}
    except Exception as error:
        outcome = {"status": "crashed", "error": f"{type(error).__name__}: {error}"}
    tune.report(reporter.result() | outcome | {"done": True})


def _fit(
    config: TrialConfig, context: SweepContext, worker: Worker, shard: Shard
) -> Iterator[list[Metrics]]:
    trial = config["trial"]
    return fit(
        context.job(config),
        worker,
        shard,
        checkpoints=context.trial_folder(trial) / "checkpoints",
        run=context.run_folder(trial) if config["save"] else None,
        say=lambda message: None,
    )


_cached_shard: dict[tuple[Any, ...], Shard] = {}  # The one that this actor read last.


def _in_this_actor(config: TrialConfig, context: SweepContext, reporter: _Reporter) -> None:
    job = context.job(config)
    data = job.data
    set_threads(context.placement.cpus, data.total("reviews"))
    worker = Worker(data, ProcessGroup(), torch.device("cuda" if context.placement.gpus else "cpu"))
    device = choose_data_device(job, worker)
    models = [model_class(entry.model) for entry in context.spec.models]
    columns = tuple(sorted({name for model in models for name in model.columns}))
    key = (data.manifest["fingerprint"], columns, device)
    if key not in _cached_shard:
        _cached_shard.clear()
        _cached_shard[key] = data.read_shard(worker.buckets, columns, device)
    for history in _fit(config, context, worker, _cached_shard[key]):
        reporter.update(history)


def _on_workers(config: TrialConfig, context: SweepContext, reporter: _Reporter) -> None:
    """A file asks the workers to stop. Killing the trial would leave their resources held."""
    from raytrain.training.ray_train import run_on_workers

    job = context.job(config)
    folder = context.trial_folder(config["trial"])
    history_file = folder / "history.json"

    def work(group: ProcessGroup, device: torch.device) -> list[Metrics]:
        context.shipped.install()
        worker = Worker(job.data, group, device)
        history: list[Metrics] = []
        due = 0.0
        for history in _fit(config, context, worker, load_shard(job, worker)):
            should_stop = False
            if worker.is_leader and time.monotonic() > due:
                history_file.write_json(history)
                should_stop = context.stop_file(config["trial"]).exists()
                due = time.monotonic() + _POLL_SECONDS
            if worker.any(should_stop):
                break
        return history

    reviews = job.data.total("reviews")
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(run_on_workers, work, context.placement, folder, reviews)
        while wait([training], _POLL_SECONDS).not_done:
            with suppress(OSError, ValueError):
                reporter.update(history_file.read_json())
        reporter.update(training.result())
