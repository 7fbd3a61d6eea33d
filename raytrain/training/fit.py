"""A job as each worker carries it out: load its reviews, train with checkpoints, write the run."""

from collections.abc import Callable, Iterator

from raytrain.data.shard import Shard
from raytrain.io.paths import StoragePath
from raytrain.training.checkpoints import Checkpointer
from raytrain.training.export import RunWriter
from raytrain.training.job import Job
from raytrain.training.memory import choose_data_device
from raytrain.training.trainer import Metrics, Trainer
from raytrain.training.worker import Worker


def load_shard(job: Job, worker: Worker) -> Shard:
    """Read the worker's buckets, onto its GPU if they fit there."""

    def read() -> Shard:
        device = choose_data_device(job, worker)
        return job.data.read_shard(worker.buckets, job.model_class.columns, device)

    return worker.run_together(f"read {job.data.path}", read)


def fit(
    job: Job,
    worker: Worker,
    shard: Shard,
    *,
    checkpoints: StoragePath,
    run: StoragePath | None,
    say: Callable[[str], None],
) -> Iterator[list[Metrics]]:
    """Train from the last checkpoint on, and yield the history so far after each epoch.

    Once the epochs are used up, the model is written to `run`, if there is one. A caller that
    stops iterating sooner ends the job.
    """
    writer = RunWriter(run, job, worker) if run else None
    if writer:
        writer.copy_from_data(shard)

    stream_to = None if shard.device.type == worker.device.type else worker.device
    if stream_to:
        say("The reviews don't fit on the GPU, so they stream from the host")
    trainer = Trainer(job.model_class, job.config, shard, worker.group, job.seed, stream_to)
    checkpointer = Checkpointer(checkpoints, worker, job.checkpoint_seconds)
    trainer.state = checkpointer.resume(say)
    if trainer.state.history:
        yield trainer.state.history
    for _ in trainer.epochs():
        checkpointer.save_if_due(trainer.state)
        yield trainer.state.history
    if writer:
        writer.finish(trainer)
