"""What each worker of Ray Train runs."""

import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import ray.train
import ray.train.torch
import torch
from ray.exceptions import RayError, RayTaskError
from ray.train import Checkpoint, CheckpointUploadMode
from ray.util.queue import Queue

from raytrain.data.shard import Shard
from raytrain.distributed.group import WorkerLostError
from raytrain.distributed.rendezvous import GroupConfig
from raytrain.distributed.resources import Placement, cores, set_threads
from raytrain.errors import NoRoomError, RaytrainError, WorkerError
from raytrain.io.paths import StoragePath
from raytrain.models.shipping import ShippedModels
from raytrain.ops.allocator import tune_allocator
from raytrain.training.job import Job
from raytrain.training.memory import choose_data_device
from raytrain.training.session import Session
from raytrain.training.worker import Worker

REVIEWS = "reviews"  # The name of the workers' Dataset.
# A report is a barrier, and waits until Ray Train has collected the one before.
_REPORT_SECONDS = 1.0


class TooFewWorkersError(RaytrainError):
    """The workers that the cluster has for now have no room. Its argument is their number."""


@dataclass(frozen=True)
class TrainLoop:
    """A job, with all else that its workers must know.

    Attributes:
        checkpoints: The folder of the job's checkpoints, which is Ray Train's for this run.
        run: Where to write the model once it is trained, if anywhere.
        messages: The first worker puts its messages for the user here.
    """

    job: Job
    placement: Placement
    shipped: ShippedModels
    checkpoints: StoragePath
    run: StoragePath | None
    group_config: GroupConfig
    messages: Queue

    def __call__(self) -> None:
        """Train this worker's part of the job."""
        device = self._set_up_process()
        worker = Worker(self.job.data, self.group_config.join(device), device)
        with _portable_errors(worker.group.rank):
            self.shipped.install()
            self._train(worker)
        # Not after a failure. Under NCCL that would wait for the others, who wait for this worker.
        worker.group.close()

    def _set_up_process(self) -> torch.device:
        """Set this worker's threads and allocator, and return its device."""
        tune_allocator()
        context = ray.train.get_context()
        share_of_cores = cores() // context.get_local_world_size()
        reviews = self.job.data.total("reviews") // context.get_world_size()
        set_threads(min(self.placement.cpus, share_of_cores), reviews)
        return ray.train.torch.get_device() if self.placement.gpus else torch.device("cpu")

    def _train(self, worker: Worker) -> None:
        session = Session(
            self.job,
            worker,
            self._load_shard(worker),
            checkpoints=self.checkpoints,
            run=self.run,
            say=self.messages.put if worker.is_leader else lambda message: None,
        )
        reporter = _Reporter(session, worker)
        checkpoint = None
        for checkpoint in session.epochs():
            if not session.trainer.is_done and (checkpoint or reporter.is_due()):
                reporter.report(checkpoint)
        session.finish()
        reporter.report(checkpoint, done=True)

    def _load_shard(self, worker: Worker) -> Shard:
        """Take the worker's buckets from its Dataset, onto its GPU if they fit there."""
        try:
            device = choose_data_device(self.job, worker)
        except NoRoomError:
            if worker.group.size < self.placement.workers:
                raise TooFewWorkersError(worker.group.size) from None
            raise
        blocks = ray.train.get_dataset_shard(REVIEWS).iter_batches(
            batch_size=None, batch_format="pyarrow"
        )
        return self.job.data.to_shard(pa.concat_tables(blocks), device)


class _Reporter:
    """Calls `ray.train.report` with the latest epoch's metrics. All workers take part.

    Quick epochs are not reported one by one, so `epochs` lists all those since the last report.
    `done` says that training has ended and the run is written.
    """

    def __init__(self, session: Session, worker: Worker) -> None:
        self.session = session
        self.worker = worker
        self.reported_epochs = 0
        self.due = 0.0

    def is_due(self) -> bool:
        return self.worker.any(time.monotonic() >= self.due)

    def report(self, checkpoint: StoragePath | None, *, done: bool = False) -> None:
        history = self.session.history
        ray.train.report(
            history[-1] | {"epochs": history[self.reported_epochs :], "done": done},
            checkpoint=checkpoint and Checkpoint(checkpoint.path, checkpoint.filesystem),
            # Each worker has written its buckets' files where they belong.
            checkpoint_upload_mode=CheckpointUploadMode.NO_UPLOAD,
        )
        self.reported_epochs = len(history)
        self.due = time.monotonic() + _REPORT_SECONDS


@contextmanager
def _portable_errors(rank: int) -> Iterator[None]:
    """Turn an exception into one that any process can unpickle, and that says whose fault it is.

    A RaytrainError or a WorkerError would recur. Any other comes from losing a process or a node.
    """
    try:
        yield
    except RayTaskError as error:  # From a task that read the Dataset.
        raise _own_cause(error) or error from None
    except (RaytrainError, WorkerLostError, RayError):
        raise
    except Exception as error:
        failure = WorkerError(f"worker {rank} raised {type(error).__name__}: {error}")
        failure.add_note(traceback.format_exc())
        raise failure from None


def _own_cause(error: BaseException | None) -> RaytrainError | None:
    """Find our own error among those that Ray has wrapped around it."""
    while error is not None and (
        isinstance(error, RayError) or not isinstance(error, RaytrainError)
    ):
        error = error.cause if isinstance(error, RayTaskError) else error.__cause__
    return error
