"""Running a job on Ray Train's TorchTrainer."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import ray
import ray.train
from ray.exceptions import RayActorError
from ray.train import UserCallback
from ray.util.queue import Queue

from raytrain.distributed import ray_compat
from raytrain.distributed.nodes import on_node
from raytrain.distributed.rendezvous import GroupConfig
from raytrain.distributed.resources import Placement
from raytrain.errors import RaytrainError, StorageError, WorkerError
from raytrain.io.paths import StoragePath, storage_errors
from raytrain.io.process import silenced
from raytrain.models.shipping import ShippedModels
from raytrain.training.checkpoints import remove_other_files
from raytrain.training.ingest import SplitByBucket
from raytrain.training.job import Job
from raytrain.training.train_loop import REVIEWS, TooFewWorkersError, TrainLoop

RESTARTS = 5
Event = str | dict[str, Any]  # A message for the user, or what the workers have reported.


class _ControllerGaveUpError(RaytrainError):
    """Ray Train could not start the workers, or failed itself."""


class RayTrainRun:
    """A job on Ray Train. One thread calls `fit`, and another may follow its `events`.

    Args:
        job: What to train.
        placement: The workers, and what each one asks Ray for.
        shipped: The model's code, if it is a user's.
        checkpoints: The folder of the job's checkpoints. Its name is the run's in Ray's dashboard.
        run: Where to write the model once it is trained, if anywhere.
    """

    def __init__(
        self,
        job: Job,
        placement: Placement,
        shipped: ShippedModels,
        *,
        checkpoints: StoragePath,
        run: StoragePath | None,
    ) -> None:
        # Ray Train calls callbacks in an actor of its own, so what they hear comes back by a queue.
        self._queue = Queue(actor_options={"num_cpus": 0, "label_selector": on_node()})
        self._loop = TrainLoop(
            job, placement, shipped, checkpoints, run, GroupConfig(), self._queue
        )

    def fit(self, *, elastic: bool) -> None:
        """Train to the end. When a worker or its node dies, all go back to the last checkpoint.

        If the cluster can't start all its workers, an `elastic` run makes do with fewer.
        """
        all_workers = self._loop.placement.workers
        try:
            if elastic and all_workers > 1:
                self._fit_elastic()
            else:
                self._fit(all_workers)
        finally:
            with suppress(RayActorError):
                self._queue.put(None)

    def _fit_elastic(self) -> None:
        # Ray's elastic mode goes by reservations, which a killed command holds for three minutes.
        # So it is used only once the workers have failed to start.
        with suppress(_ControllerGaveUpError):
            return self._fit(self._loop.placement.workers, waits_for_nodes=False)
        fewest_workers = 1
        while True:
            try:
                return self._fit(fewest_workers)
            except TooFewWorkersError as error:
                fewest_workers = error.args[0] + 1
                self._queue.put(f"{error.args[0]} worker(s) have no room for the run")

    def events(self) -> Iterator[Event]:
        """Yield messages and reports as they come, until `fit` ends."""
        with suppress(RayActorError):
            yield from iter(self._queue.get, None)

    def close(self) -> None:
        """Free the queue. A `fit` that is still running fails at its workers' next report."""
        ray.kill(self._queue.actor)  # type: ignore[arg-type]

    def _fit(self, fewest_workers: int, *, waits_for_nodes: bool = True) -> None:
        checkpoints = self._loop.checkpoints
        with storage_errors(f"write {checkpoints}"), silenced("ray.train"):
            # Ray Train would refuse to start if its list of checkpoints were cut off or out of
            # date. The workers find the newest sound checkpoint without it.
            remove_other_files(checkpoints)
            try:
                self._trainer(fewest_workers, waits_for_nodes).fit()
            except ray.train.TrainingFailedError as error:
                raise _cause_of(error, checkpoints) from None

    def _trainer(self, fewest_workers: int, waits_for_nodes: bool) -> Any:
        loop = self._loop
        most_workers = loop.placement.workers
        data = loop.job.data
        split = SplitByBucket(data.buckets, data.bucket_reader(loop.job.model_class.columns))
        # To a type checker, `ray.train` has the classes of its first version, hence the Any.
        workers: Any = (
            (fewest_workers, most_workers) if fewest_workers < most_workers else most_workers
        )
        failure_limits: Any = {
            "max_failures": RESTARTS,
            "controller_failure_limit": -1 if waits_for_nodes else 0,
        }
        callbacks: Any = [_ForwardReports(self._queue), _RestartOnlyAfterLosses()]
        return ray_compat.trainer_class()(
            lambda: loop(),
            torch_config=loop.group_config,
            datasets={REVIEWS: split.all_rows()},
            dataset_config=split,
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers,
                use_gpu=loop.placement.gpus > 0,
                resources_per_worker=loop.placement.resources,
            ),
            run_config=ray.train.RunConfig(
                name=loop.checkpoints.name,
                storage_path=loop.checkpoints.parent.path,
                storage_filesystem=loop.checkpoints.filesystem,
                failure_config=ray.train.FailureConfig(**failure_limits),
                callbacks=callbacks,
            ),
        )


class _ForwardReports(UserCallback):
    """Passes the first worker's reports on."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue

    def after_report(self, run_context: Any, metrics: list[Any], checkpoint: Any) -> None:
        self.queue.put(metrics[0])


class _RestartOnlyAfterLosses(UserCallback):
    """Ends the run on an error that would only recur. Ray Train restarts after any other."""

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            if isinstance(error, RaytrainError | WorkerError):
                raise error


def _cause_of(error: Exception, checkpoints: StoragePath) -> Exception:
    """Return what the user should see of a failed run."""
    cause = error.controller_failure if isinstance(error, ray.train.ControllerError) else None
    if isinstance(cause, RaytrainError | WorkerError):
        return cause
    if isinstance(cause, OSError):
        return StorageError(f"cannot write {checkpoints}: {cause}")
    last_line = str(error).strip().splitlines()[-1]
    if cause:
        return _ControllerGaveUpError(f"Ray Train failed; the same command resumes: {last_line}")
    return RaytrainError(
        f"the workers failed repeatedly; the same command resumes. Last: {last_line}"
    )
