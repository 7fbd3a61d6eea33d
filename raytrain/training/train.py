"""`raytrain.train`: check everything that can be checked, then run the job here or on Ray Train."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch

from raytrain.distributed import cluster
from raytrain.io import progress
from raytrain.data.dataset import Data
from raytrain.io.folders import Draft, atomic_output, protect, read_manifest
from raytrain.distributed.group import ProcessGroup
from raytrain.models.registry import configure, model_class
from raytrain.data.shard import WORDS
from raytrain.config import read_yaml
from raytrain.io.paths import StoragePath, PathLike
from raytrain.distributed import resources
from raytrain.training import relay
from raytrain.training.job import Job, Listener, require_trainable


@dataclass(frozen=True)
class Trained:
    """Where a run is and how it went. It can be passed wherever a RUN is wanted."""

    run: str
    model: str
    best_epoch: int
    valid_rmse: float
    workers: int
    device: str
    seconds: float

    def __fspath__(self) -> str:
        return self.run

    def __str__(self) -> str:
        return (
            f"Trained {self.model} on {self.workers} x {self.device} in {self.seconds:.1f} s. "
            f"Best epoch {self.best_epoch}, validation RMSE {self.valid_rmse:.4f}.\nSaved to {self.run}"
        )


def train(
    model: str,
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

    `settings` override `config` (a YAML file or a mapping), which overrides the preset. An interrupted call resumes
    when it is repeated. One worker with no cluster named trains in this process, without Ray.
    """
    given = (
        dict(config or {})
        if config is None or isinstance(config, Mapping)
        else read_yaml(StoragePath.of(config))
    )
    chosen = configure(model, preset, given | dict(settings or {}))
    job = Job(
        model,
        preset or "default",
        chosen,
        Data.open(data, all_rows=all_rows),
        seed,
        checkpoint_seconds,
    )
    require_trainable(model, job.data, workers)
    run, on_cluster = StoragePath.of(out), cluster.named(address)
    protect(run, data, config)
    with ExitStack() as stack:
        nodes = resources.survey(stack, address, job.data.place, run)
        plan = resources.plan(nodes, workers, gpus_per_worker, cpus_per_worker)
        if plan.gpus:
            job = replace(job, gpu_share=plan.gpus)
        else:
            job.need.require(workers, nodes)
        draft = stack.enter_context(atomic_output(run, "run", overwrite=overwrite, job=job.fingerprint))
        progress.say(
            f"Training {model} on {job.data.total('reviews'):,} reviews with {workers} worker(s)"
        )
        if model_class(model).lists[:1] == WORDS and not job.data.manifest["n_words"]:
            progress.say("The data has no review text, so only the ratings are read")
        with relay.display("Epoch", chosen.epochs) as listen:
            if on_cluster or workers > 1:
                with cluster.connect(address):
                    run_on_ray(job, draft, plan, listen)
            else:
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                resources.use_threads(
                    cpus_per_worker or torch.get_num_threads(), job.data.total("reviews")
                )
                job.run(draft, ProcessGroup(), torch.device("cuda" if plan.gpus else "cpu"), listen)
    manifest = read_manifest(run, "run")
    return Trained(
        str(run), **{key: manifest[key] for key in Trained.__annotations__ if key != "run"}
    )


def run_on_ray(job: Job, draft: Draft, plan: resources.Plan, listen: Listener) -> None:
    from raytrain.training.ray_train import run_on_workers

    news = draft.scratch / "progress.json"

    def work(group: ProcessGroup, device: torch.device) -> None:
        job.run(draft, group, device, relay.Sender(news) if group.rank == 0 else lambda event: None)

    with relay.receiving(news, listen):
        run_on_workers(work, plan, draft.scratch, job.data.total("reviews"))
