"""`raytrain.train`: check everything that can be checked, then run the job here or on Ray Train."""

import re
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch

from raytrain.config import checks_types, read_yaml
from raytrain.data.dataset import PreparedData
from raytrain.data.shard import WORDS
from raytrain.distributed import cluster, resources
from raytrain.distributed.group import ProcessGroup
from raytrain.errors import printable
from raytrain.io import progress
from raytrain.io.atomic import atomic_output, protect_inputs
from raytrain.io.manifest import StoredFolder
from raytrain.io.paths import PathLike, StoragePath
from raytrain.models import registry
from raytrain.models.shipping import ShippedModels
from raytrain.models.tasks import TASKS
from raytrain.ops.allocator import tune_allocator
from raytrain.training.display import ShowEpoch, epoch_display
from raytrain.training.job import Job, require_trainable
from raytrain.training.memory import choose_data_device, estimate_memory, require_memory
from raytrain.training.session import Session
from raytrain.training.worker import Worker

_LAST_EVENTS_SECONDS = 5.0


@dataclass(frozen=True)
class Trained:
    """Where a run is and how it went. It can be passed wherever a RUN is wanted."""

    run: str
    model: str
    task: str
    best_epoch: int
    metrics: dict[str, float]  # The best epoch's validation metric, such as `valid_rmse`.
    workers: int
    device: str
    seconds: float

    @classmethod
    def read(cls, run: StoragePath) -> "Trained":
        """Describe a finished run."""
        manifest = StoredFolder.open(run, "run").manifest
        metric = TASKS[manifest["task"]].valid_key
        copied = ("model", "task", "best_epoch", "workers", "device", "seconds")
        facts = {key: manifest[key] for key in copied}
        return cls(run=str(run), metrics={metric: manifest[metric]}, **facts)

    def __fspath__(self) -> str:
        return self.run

    def __str__(self) -> str:
        task = TASKS[self.task]
        return (
            f"Trained {self.model} on {self.workers} x {self.device} in {self.seconds:.1f} s. "
            f"Best epoch {self.best_epoch}, "
            f"validation {task.label} {self.metrics[task.valid_key]:.4f}.\n"
            f"Saved to {printable(self.run)}"
        )


@checks_types
def train(
    model: str | type,
    data: PathLike,
    out: PathLike,
    *,
    preset: str | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int = 1,
    gpus_per_worker: float | None = None,
    cpus_per_worker: int | None = None,
    seed: int = 0,
    all_rows: bool = False,
    checkpoint_seconds: float | None = None,
    address: str | None = None,
    overwrite: bool = False,
) -> Trained:
    """Fit `model` to the prepared `data`, and save it as the run `out`.

    `model` is a name, `module:Class`, or a class. `settings` override `config`, a YAML file or a
    mapping, which overrides the preset. An interrupted call resumes when it is repeated. One
    worker with no cluster named trains in this process, without Ray.
    """
    tune_allocator()
    name = registry.model_name(model)
    given = _read_config(config) | dict(settings or {})
    job = Job(
        model=name,
        preset=preset or "default",
        settings=registry.configure(name, preset, given).model_dump(mode="json"),
        data=PreparedData.open(data, all_rows=all_rows),
        seed=seed,
        checkpoint_seconds=checkpoint_seconds,
    )
    require_trainable(name, job.data, workers)
    run = StoragePath.of(out)
    protect_inputs(run, data, config)
    uses_ray = cluster.is_named(address) or workers > 1

    with ExitStack() as stack:
        nodes = stack.enter_context(resources.available_nodes(address, job.data.path, run))
        placement = resources.place_workers(nodes, workers, gpus_per_worker, cpus_per_worker)
        job = replace(job, gpu_share=placement.gpus or 1.0)
        require_memory(job, placement, nodes)
        output = atomic_output(run, "run", overwrite=overwrite, job=job.fingerprint)
        draft = stack.enter_context(output)
        _announce(job, workers)
        show = stack.enter_context(epoch_display(job.model_class.task, job.config.epochs))
        checkpoints = draft.work / _ray_name(job)
        if uses_ray:
            stack.enter_context(cluster.connect(address))
            _train_on_ray(job, placement, checkpoints, draft.result, show)
        else:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            threads = cpus_per_worker or torch.get_num_threads()
            resources.set_threads(threads, job.data.total("reviews"))
            device = torch.device("cuda" if placement.gpus else "cpu")
            _train_here(job, device, checkpoints, draft.result, show)
    return Trained.read(run)


def _ray_name(job: Job) -> str:
    """Name the folder of a job's checkpoints, and so the run in Ray's dashboard."""
    return re.sub(r"[^\w.-]", "_", job.model)


def _read_config(config: PathLike | Mapping[str, Any] | None) -> dict[str, Any]:
    if config is None or isinstance(config, Mapping):
        return dict(config or {})
    return read_yaml(StoragePath.of(config))


def _announce(job: Job, workers: int) -> None:
    reviews = job.data.total("reviews")
    progress.say(f"Training {job.model} on {reviews:,} reviews with {workers} worker(s)")
    if set(WORDS) <= set(job.model_class.columns) and not job.data.info.n_words:
        progress.say("The data has no review text, so only the ratings are read")


def _train_here(
    job: Job, device: torch.device, checkpoints: StoragePath, run: StoragePath, show: ShowEpoch
) -> None:
    worker = Worker(job.data, ProcessGroup(), device)
    data_device = choose_data_device(job, worker)
    shard = job.data.read_shard(worker.buckets, job.model_class.columns, data_device)
    session = Session(job, worker, shard, checkpoints=checkpoints, run=run, say=progress.say)
    for _ in session.epochs():
        show(session.history[-1])
    session.finish()


def _train_on_ray(
    job: Job,
    placement: resources.Placement,
    checkpoints: StoragePath,
    run: StoragePath,
    show: ShowEpoch,
) -> None:
    from raytrain.training.ray_train import RayTrainRun

    memory = estimate_memory(job).per_worker(placement.workers)
    placement = placement.reserving(memory, resources.cluster_nodes())
    shipped = ShippedModels.pack([job.model])
    training = RayTrainRun(job, placement, shipped, checkpoints=checkpoints, run=run)

    def follow() -> None:
        for event in training.events():
            if isinstance(event, str):
                progress.say(event)
            else:
                show(event)

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        with resources.announcing_missing_nodes(placement):
            training.fit(elastic=True)
    finally:
        follower.join(_LAST_EVENTS_SECONDS)
        training.close()
