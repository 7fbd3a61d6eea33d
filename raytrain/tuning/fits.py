"""The two ways in which a trial trains: in its own actor, or on workers of Ray Train."""

from concurrent.futures import ThreadPoolExecutor, wait
from typing import Protocol

import ray
import torch

from raytrain.data.shard import Shard
from raytrain.distributed.group import ProcessGroup
from raytrain.distributed.resources import Placement, set_threads
from raytrain.io.paths import StoragePath
from raytrain.models.shipping import ShippedModels
from raytrain.training.job import Job
from raytrain.training.memory import choose_data_device
from raytrain.training.session import Session
from raytrain.training.trainer import Metrics
from raytrain.training.worker import Worker


class TrialFit(Protocol):
    """A job that is trained a little at a time."""

    history: list[Metrics]
    is_done: bool  # Whether training has ended, and the run is written if there is one.

    def advance(self) -> None:
        """Train or wait until `history` has grown, or `is_done`."""

    def save_checkpoint(self) -> None:
        """Make the job's newest checkpoint as recent as it can be."""

    def close(self) -> None:
        """Stop training, and free what it holds."""


class FitInActor:
    """One worker, which is the trial's actor.

    `rows` refers to the table of all the job's rows, of which Ray keeps one copy on each node.
    """

    def __init__(
        self,
        job: Job,
        placement: Placement,
        rows: ray.ObjectRef,
        *,
        checkpoints: StoragePath,
        run: StoragePath | None,
    ) -> None:
        set_threads(placement.cpus, job.data.total("reviews"))
        worker = Worker(job.data, ProcessGroup(), torch.device("cuda" if placement.gpus else "cpu"))
        shard = _shard_of(job, rows, choose_data_device(job, worker))
        self._session = Session(
            job, worker, shard, checkpoints=checkpoints, run=run, say=lambda message: None
        )
        self._epochs = self._session.epochs()
        self.history = self._session.history
        self.is_done = False

    def advance(self) -> None:
        """Train an epoch."""
        next(self._epochs, None)
        if self._session.trainer.is_done:
            self._epochs.close()  # That frees its model, before the final one is built.
            self._session.finish()
            self.is_done = True

    def save_checkpoint(self) -> None:
        """Write a checkpoint."""
        self._session.save_checkpoint()

    def close(self) -> None:
        """Free the model."""
        self._epochs.close()


_last_shard: dict[tuple[ray.ObjectRef, torch.device], Shard] = {}


def _shard_of(job: Job, rows: ray.ObjectRef, device: torch.device) -> Shard:
    """Return the actor's last shard if it is the same, with what earlier trials cached on it."""
    if (rows, device) not in _last_shard:
        _last_shard.clear()
        try:
            table = ray.get(rows)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        _last_shard[rows, device] = job.data.to_shard(table, device)
    return _last_shard[rows, device]


class FitOnWorkers:
    """Several workers. They train ahead, and this object hears of their epochs."""

    def __init__(
        self,
        job: Job,
        placement: Placement,
        shipped: ShippedModels,
        *,
        checkpoints: StoragePath,
        run: StoragePath | None,
    ) -> None:
        from raytrain.training.ray_train import RayTrainRun  # Other trials are spared this import.

        self._training = RayTrainRun(job, placement, shipped, checkpoints=checkpoints, run=run)
        self._reports = (event for event in self._training.events() if isinstance(event, dict))
        self._outcome = ThreadPoolExecutor(1).submit(self._training.fit, elastic=False)
        self.history: list[Metrics] = []
        self.is_done = False

    def advance(self) -> None:
        """Wait for the workers' next report."""
        report = next(self._reports, None)
        if report and report["epochs"]:
            # Workers that have gone back to a checkpoint report some epochs again.
            self.history[report["epochs"][0]["epoch"] - 1 :] = report["epochs"]
        if report is None or report["done"]:
            self._outcome.result()
            self.is_done = True

    def save_checkpoint(self) -> None:
        """Do nothing: the workers keep to their own schedule."""

    def close(self) -> None:
        """End the run at its next report, and wait until its resources are free."""
        self._training.close()
        wait([self._outcome])
