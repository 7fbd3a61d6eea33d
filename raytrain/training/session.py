"""A job as each worker carries it out: resume, train with checkpoints, and write the run."""

from collections.abc import Callable, Generator

from raytrain.data.shard import Shard
from raytrain.io.paths import StoragePath
from raytrain.training.checkpoints import Checkpointer
from raytrain.training.export import RunWriter
from raytrain.training.job import Job
from raytrain.training.trainer import Metrics, Trainer
from raytrain.training.worker import Worker


class Session:
    """One worker's part of a job, from its last checkpoint on. All workers make the same calls.

    Args:
        job: What to train.
        worker: This process's place among the workers.
        shard: Its reviews.
        checkpoints: The folder of the job's checkpoints.
        run: Where to write the model once it is trained, if anywhere.
        say: Takes messages for the user.
    """

    def __init__(
        self,
        job: Job,
        worker: Worker,
        shard: Shard,
        *,
        checkpoints: StoragePath,
        run: StoragePath | None,
        say: Callable[[str], None],
    ) -> None:
        self.writer = RunWriter(run, job, worker) if run else None
        if self.writer:
            self.writer.copy_from_data(shard)

        stream_to = None if shard.device.type == worker.device.type else worker.device
        if stream_to:
            say("The reviews don't fit on the GPU, so they stream from the host")
        self.trainer = Trainer(
            job.model_class, job.config, shard, worker.group, job.seed, stream_to
        )
        self.checkpointer = Checkpointer(checkpoints, worker, job.checkpoint_seconds)
        self.trainer.state = self.checkpointer.resume(say)

    @property
    def history(self) -> list[Metrics]:
        """The metrics of each finished epoch, those before the checkpoint included."""
        return self.trainer.state.history

    def epochs(self) -> Generator[StoragePath | None, None, None]:
        """Train the remaining epochs. After each, yield the checkpoint if one was written."""
        for _ in self.trainer.epochs():
            yield self.checkpointer.save_if_due(self.trainer.state)

    def save_checkpoint(self) -> None:
        """Write a checkpoint now."""
        self.checkpointer.save(self.trainer.state)

    def finish(self) -> None:
        """Write the run, if there is one to write."""
        if self.writer:
            self.writer.finish(self.trainer)
