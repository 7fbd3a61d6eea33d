"""A training job as each worker carries it out: load, fit with checkpoints, write its part of the RUN."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch

from raytrain.io.tensorboard import write_curves
from raytrain.data.dataset import Data
from raytrain.errors import RaytrainError
from raytrain.io.folders import Draft, bucket_name, fingerprint, write_manifest
from raytrain.models.base import ModelConfig, Weights
from raytrain.distributed.group import ProcessGroup
from raytrain.models.registry import model_class
from raytrain.data.shard import Shard
from raytrain.io.paths import StoragePath
from raytrain.training.baselines import fit_baselines
from raytrain.training.checkpoints import Checkpoints
from raytrain.training.trainer import Epoch, Fit
from raytrain.training.memory import USABLE_GPU, Need
from raytrain.distributed.resources import Node, this_machine
from raytrain.training.worker import Worker

Listener = Callable[
    [dict[str, Any]], None
]  # Hears {"message": text} or an epoch's row of the history.


def require_trainable(model: str, data: Data, workers: int) -> None:
    if workers > len(data.buckets):
        raise RaytrainError(
            f"{data.place} has {len(data.buckets)} buckets, too few for {workers} workers; "
            "prepare it again with more --buckets"
        )
    if lack := model_class(model).lacks(data.manifest):
        raise RaytrainError(f"{model} cannot train on {data.place}: it needs {lack}")


@dataclass(frozen=True)
class Job:
    model: str
    preset: str
    config: ModelConfig
    data: Data
    seed: int
    checkpoint_seconds: float | None = None
    gpu_share: float = 1.0  # Of each worker's GPU.

    @property
    def description(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "preset": self.preset,
            "config": self.config.model_dump(),
            "seed": self.seed,
        }

    @property
    def fingerprint(self) -> str:
        """Of all that decides the result. The number of workers doesn't."""
        return fingerprint([self.description, self.data.identity])

    @property
    def counts(self) -> dict[str, int]:
        counts = {name: self.data.total(name) for name in ("reviews", "users", "words", "mentions")}
        return counts | {
            "items": self.data.manifest["n_items"],
            "domains": len(self.data.manifest["scales"]),
        }

    @property
    def need(self) -> Need:
        return Need.of(self.model, self.config, self.counts)

    def home(self, worker: Worker) -> torch.device:
        """Where the worker keeps its reviews: on its GPU if they fit there, otherwise on the host."""
        if worker.device.type != "cuda":
            return worker.device
        workers, streamed = worker.group.size, Need.streamed(self.model, self.config, self.counts)
        # Only a worker can tell how large its GPU is.
        card = (
            torch.cuda.get_device_properties(worker.device).total_memory
            * self.gpu_share
            * USABLE_GPU
        )
        if self.need.each(workers) <= card:
            return worker.device
        (streamed or self.need).require(workers, [Node(0, 1, card, workers)], "GPU memory")
        self.need.require(
            workers, [Node(0, 1, this_machine()[0].memory / worker.group.local_size, workers)]
        )
        return torch.device("cpu")

    def load(self, worker: Worker) -> Shard:
        lists, home = (
            model_class(self.model).lists,
            worker.together("start", lambda: self.home(worker)),
        )
        return worker.together(
            f"read {self.data.place}", lambda: self.data.shard(worker.buckets, lists, home)
        )

    def fit(self, shard: Shard, worker: Worker) -> Fit:
        stream_to = None if shard.device.type == worker.device.type else worker.device
        return Fit(model_class(self.model), self.config, shard, worker.group, self.seed, stream_to)

    def epochs(
        self, fit: Fit, worker: Worker, folder: StoragePath, tell: Callable[[str], None]
    ) -> Iterator[Epoch]:
        """`fit.epochs`, from the last checkpoint in `folder`, and with new ones."""
        checkpoints = Checkpoints(folder, worker, self.checkpoint_seconds)
        fit.progress = checkpoints.resume(tell)
        for epoch in fit.epochs():
            checkpoints.save_if_due(fit.progress)
            yield epoch

    def run(self, draft: Draft, group: ProcessGroup, device: torch.device, listen: Listener) -> None:
        started, worker = time.perf_counter(), Worker(self.data, group, device)
        fit = self.fit(self.load(worker), worker)
        if fit.stream_to:
            listen({"message": "The reviews don't fit on the GPU, so they stream from the host"})
        for epoch in self.epochs(
            fit, worker, draft.work / "checkpoints", lambda text: listen({"message": text})
        ):
            listen(epoch)
        self.save(fit, worker, draft.result, started)

    def save(self, fit: Fit, worker: Worker, run: StoragePath, started: float) -> None:
        shard, group, device = fit.shard, worker.group, worker.device
        weights = fit.finish().under("model") | fit_baselines(shard, group) | _counts(shard, group)
        checksums = worker.write(run / "weights", weights)
        worker.together(f"write {run}", lambda: self._write_buckets(run, worker, shard))
        facts = {
            "best_epoch": fit.progress.best_epoch,
            "valid_rmse": fit.progress.best_rmse,
            "workers": group.size,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
            "seconds": time.perf_counter() - started,
            "checksums": checksums,
        }
        worker.together(
            f"write {run}",
            lambda: self._write_rest(run, fit.progress.history, facts) if worker.leads else None,
        )

    def _write_buckets(self, run: StoragePath, worker: Worker, shard: Shard) -> None:
        """Each user's id and items, and the test rows, which `evaluate` is the first to look at."""
        users, start = shard.users_table(), 0
        for bucket, count in worker.users.items():
            name = f"{bucket_name(bucket)}.parquet"
            own = users.slice(start, count)
            (run / "users" / name).write_parquet(
                own.append_column("tested", self.data.tested(bucket, own["user"].combine_chunks()))
            )
            start += count
            if self.data.all_rows:
                continue
            reviews = (self.data.place / "reviews" / name).read_parquet(
                ["user", "item", "rating", "split"]
            )
            (run / "test" / name).write_parquet(
                reviews.filter(pc.field("split") == "test").drop_columns("split")
            )

    def _write_rest(self, run: StoragePath, history: list[Epoch], facts: dict[str, Any]) -> None:
        data = self.data
        (run / "items.parquet").write_parquet(data.items())
        (data.place / "lexicon").copy_to(run / "lexicon")
        (run / "history.parquet").write_parquet(pa.Table.from_pylist(history))
        write_curves(run / "tensorboard", history)
        sizes = {key: data.manifest[key] for key in ("scales", "n_words")} | {
            "buckets": len(data.buckets)
        }
        write_manifest(
            run,
            "run",
            self.description | facts | sizes | {"data": data.origin, "all_rows": data.all_rows},
        )


def _counts(shard: Shard, group: ProcessGroup) -> Weights:
    return Weights(
        shard.user_counts(), {"item_reviews": group.sum(shard.by_item.counts.clone())}
    ).under("counts")
