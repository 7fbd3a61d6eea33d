"""Fitting a model in memory, on workers that are threads."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import pandas as pd
import torch
from torch import Tensor

from raytrain.data.dataset import PreparedData
from raytrain.distributed.group import ProcessGroup
from raytrain.io.paths import PathLike
from raytrain.models import registry
from raytrain.models.building import build_scorer
from raytrain.training.trainer import Trainer

T = TypeVar("T")
_TIMEOUT_SECONDS = 120


class ThreadGroup(ProcessGroup):
    """A worker that is a thread. It counts the bytes that it sends."""

    def __init__(self, rank: int, slots: list[Tensor], barrier: threading.Barrier) -> None:
        self.rank = rank
        self.size = len(slots)
        self.slots = slots
        self.barrier = barrier
        self.bytes_sent = 0

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum in place, as torch.distributed does."""
        self.slots[self.rank] = tensor
        self.bytes_sent += tensor.nbytes
        self.barrier.wait()
        if len({(part.shape, part.dtype) for part in self.slots}) > 1:
            raise AssertionError("the workers are summing tensors of different shapes or types")
        total = torch.stack(self.slots).sum(0, dtype=tensor.dtype)
        self.barrier.wait()
        return tensor.copy_(total)


def on_threads(size: int, work: Callable[[ThreadGroup], T]) -> list[T]:
    """Run `work` on `size` workers at once, and return their results by rank."""
    slots = [torch.empty(0)] * size
    barrier = threading.Barrier(size, timeout=_TIMEOUT_SECONDS)

    def run(rank: int) -> Any:
        try:
            return work(ThreadGroup(rank, slots, barrier))
        except threading.BrokenBarrierError:
            return None  # Another worker's error is the one to show.
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        results = list(pool.map(run, range(size)))
    if barrier.broken:
        raise AssertionError("a worker waited for a sum that the others never took part in")
    return results


def make_trainer(
    model: str | type,
    data: PathLike,
    group: ProcessGroup | None = None,
    *,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "cpu",
    stream_to: torch.device | None = None,
) -> Trainer:
    """Return a trainer of this worker's share of `data`, with the seed 0."""
    group = group or ProcessGroup()
    name = registry.model_name(model)
    model_class = registry.model_class(name)
    config = registry.configure(name, preset, settings)
    prepared = PreparedData.open(data)
    buckets = prepared.assign_buckets(group.size)[group.rank]
    shard = prepared.read_shard(buckets, model_class.columns, torch.device(device))
    return Trainer(model_class, config, shard, group, seed=0, stream_to=stream_to)


def fitted_scores(trainer: Trainer) -> pd.DataFrame:
    """Fit, and return the worker's users' scores for every item, with their ids as the index."""
    shard = trainer.shard
    scorer = build_scorer(trainer.model_class, trainer.config, shard.info, trainer.fit())
    device = trainer.stream_to or shard.device
    users = torch.arange(shard.n_users - 1, device=device)
    items = torch.arange(shard.n_items - 1, device=device)
    scores = scorer.score_grid(users, items).cpu().numpy()
    return pd.DataFrame(scores, index=shard.user_ids.to_pylist())
