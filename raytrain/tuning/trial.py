"""What Ray Tune runs: one fit, inside a reused actor or on workers of Ray Train."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from ray import tune

from raytrain.data.dataset import Data
from raytrain.errors import DivergedError
from raytrain.distributed.group import ProcessGroup
from raytrain.models.registry import model_class
from raytrain.data.shard import Shard
from raytrain.io.paths import StoragePath, StorageError
from raytrain.tuning.spec import Asha, Spec
from raytrain.training.job import Job
from raytrain.training.trainer import Epoch
from raytrain.distributed.resources import Plan, use_threads
from raytrain.training.worker import Worker

_PERIOD = (
    1.0  # Seconds. A report waits for Tune's answer, so between ASHA's rungs they are spaced out.
)


@dataclass(frozen=True)
class Context:
    """What all the trials of a sweep have in common."""

    spec: Spec
    variants: dict[str, Data]
    plan: Plan
    work: StoragePath

    def job(self, config: dict[str, Any]) -> Job:
        entry = next(entry for entry in self.spec.models if entry.label == config["label"])
        data = self.variants[config["variant"]]
        settings, share = entry.config(config["settings"]), self.plan.gpus
        return Job(
            entry.model, entry.preset or "default", settings, data, config["seed"], gpu_share=share
        )

    def folder(self, trial: str) -> StoragePath:
        """For the checkpoints and the messages of a trial, while it runs."""
        return self.work / "running" / trial

    def run(self, trial: str) -> StoragePath:
        return self.work / "runs" / trial


def is_rung(asha: Asha | None, epoch: int) -> bool:
    return asha is not None and any(
        epoch == asha.grace * asha.reduction**k for k in range(epoch.bit_length())
    )


class _Reporter:
    def __init__(self, asha: Asha | None) -> None:
        self.asha, self.curve = asha, list[float]()
        self.started = self.reported = time.monotonic()
        self.latest: Epoch = {}

    def hear(self, history: list[Epoch]) -> None:
        for epoch in history[len(self.curve) :]:
            self.curve.append(epoch["valid_rmse"])
            self.latest = epoch
            if is_rung(self.asha, len(self.curve)) or time.monotonic() > self.reported + _PERIOD:
                tune.report(self.result())
                self.reported = time.monotonic()

    def result(self) -> dict[str, Any]:
        best, seconds = min(self.curve, default=float("inf")), time.monotonic() - self.started
        return self.latest | {
            "epoch": len(self.curve),
            "best_rmse": best,
            "seconds": seconds,
            "curve": self.curve.copy(),
        }


def run_trial(config: dict[str, Any], context: Context) -> None:
    """A failure is reported as a result, which spares the actor and the data that it has loaded."""
    reporter, outcome = _Reporter(context.spec.scheduler), {"status": "finished"}
    try:
        if context.plan.workers > 1:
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
    config: dict[str, Any],
    context: Context,
    worker: Worker,
    shard: Shard,
    tell: Callable[[list[Epoch]], bool],
) -> None:
    """`tell` hears the history so far, and says whether to stop."""
    job, started = context.job(config), time.perf_counter()
    fit = job.fit(shard, worker)
    for _ in job.epochs(
        fit, worker, context.folder(config["trial"]) / "checkpoints", lambda message: None
    ):
        if tell(fit.progress.history):
            return
    tell(fit.progress.history)
    if config["save"]:
        job.save(fit, worker, context.run(config["trial"]), started)


@lru_cache(maxsize=1)
def _shard(place: StoragePath, fingerprint: str, lists: tuple[str, ...], device: torch.device) -> Shard:
    data = Data.open(place)
    return data.shard(range(len(data.buckets)), lists, device)


def _in_this_actor(config: dict[str, Any], context: Context, reporter: _Reporter) -> None:
    data, device = (
        context.variants[config["variant"]],
        torch.device("cuda" if context.plan.gpus else "cpu"),
    )
    lists = tuple(
        sorted({name for entry in context.spec.models for name in model_class(entry.model).lists})
    )
    use_threads(context.plan.cpus, data.total("reviews"))
    worker = Worker(data, ProcessGroup(), device)
    shard = _shard(
        data.place, data.manifest["fingerprint"], lists, context.job(config).home(worker)
    )

    def tell(history: list[Epoch]) -> bool:
        reporter.hear(history)
        return False

    _fit(config, context, worker, shard, tell)


def _on_workers(config: dict[str, Any], context: Context, reporter: _Reporter) -> None:
    """The workers are asked to stop, by a file. Killing the trial instead would leave their resources held."""
    from raytrain.training.ray_train import run_on_workers

    folder, job = context.folder(config["trial"]), context.job(config)

    def work(group: ProcessGroup, device: torch.device) -> list[Epoch]:
        worker, heard, due = Worker(job.data, group, device), list[Epoch](), 0.0

        def tell(history: list[Epoch]) -> bool:
            nonlocal due
            heard[:], stop = history, False
            if worker.leads and time.monotonic() > due:
                (folder / "history.json").write_json(history)
                due, stop = time.monotonic() + _PERIOD / 4, (folder / "stop").exists()
            return worker.anyone(stop)

        _fit(config, context, worker, job.load(worker), tell)
        return heard

    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(
            run_on_workers, work, context.plan, folder, job.data.total("reviews")
        )
        while wait([training], _PERIOD / 4).not_done:
            with suppress(OSError, ValueError):
                reporter.hear((folder / "history.json").read_json())
        reporter.hear(training.result())
