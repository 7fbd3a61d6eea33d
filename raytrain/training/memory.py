"""Whether a job fits in memory, judged from DATA's counts before anything is loaded."""

import math
from dataclasses import dataclass

import torch

from raytrain.data.dataset import PreparedData
from raytrain.distributed.resources import Node, Placement, this_machine
from raytrain.errors import NoRoomError, argument
from raytrain.models.base import Footprint
from raytrain.models.baselines.bias import Bias, BiasConfig
from raytrain.models.building import declare_model
from raytrain.models.tables import named_tables
from raytrain.training.job import Job
from raytrain.training.worker import Worker

USABLE_GPU = 0.9  # The rest is for the allocator's gaps and for blocks of work in passing.
_PROCESS = 0.45e9  # Python, torch and Arrow.
_SHARD = Footprint(review=90, user=40, item=20)
# A parameter has a gradient and Adam's two moments, and the best epoch keeps all but the gradient.
_COPIES_OF_A_PARAMETER = 7
_COPIES_OF_A_BUFFER = 3


@dataclass(frozen=True)
class DataSize:
    """How much there is to fit. A word or a mention is one use of it in one review."""

    reviews: float
    users: float
    items: float
    words: float
    mentions: float

    @classmethod
    def of(cls, data: PreparedData) -> "DataSize":
        """Read the counts from DATA's manifest."""
        totals = {name: data.total(name) for name in ("reviews", "users", "words", "mentions")}
        return cls(items=data.manifest["n_items"], **totals)


@dataclass(frozen=True)
class MemoryEstimate:
    """Bytes at the peak. Each worker holds all of `replicated`, and its share of `sharded`."""

    replicated: float
    sharded: float

    @classmethod
    def of(cls, footprint: Footprint, size: DataSize) -> "MemoryEstimate":
        """Multiply a footprint out."""
        sharded = (
            footprint.review * size.reviews
            + footprint.user * size.users
            + footprint.word * size.words
            + footprint.mention * size.mentions
        )
        return cls(_PROCESS + footprint.item * size.items, sharded)

    @classmethod
    def of_run(cls, footprint: Footprint, size: DataSize) -> "MemoryEstimate":
        """Estimate a whole run: the reviews with the model, and then with the baselines."""
        model = cls.of(_SHARD + footprint, size)
        baselines = cls.of(_SHARD + Bias.footprint(BiasConfig()), size)
        return cls(
            max(model.replicated, baselines.replicated), max(model.sharded, baselines.sharded)
        )

    def per_worker(self, workers: int) -> float:
        """Return the bytes of each of so many workers."""
        return self.replicated + self.sharded / workers

    def fewest_workers(self, memory: float) -> int | None:
        """Return the fewest workers that fit if each has `memory`, or None if no number does."""
        if memory <= self.replicated:
            return None
        return math.ceil(self.sharded / (memory - self.replicated))

    def require(self, workers: int, nodes: list[Node], kind: str = "memory") -> None:
        """Refuse workers that don't fit. A node that doesn't say how much it has is trusted."""
        each = self.per_worker(workers)
        room = sum(node.count * (node.memory // each if node.memory else workers) for node in nodes)
        if room >= workers:
            return
        largest = max(node.memory for node in nodes)
        needed = self.fewest_workers(largest)
        problem = f"this run needs about {_gb(each)} of {kind} for each of {workers} worker(s)"
        smaller_data = f"prepare with {argument('core')}"
        if needed is None:
            raise NoRoomError(
                f"{problem}. More workers won't help: the tables indexed by item alone take "
                f"{_gb(self.replicated)} on each, and there are {_gb(largest)}. "
                f"Use larger machines or a smaller model, or {smaller_data}"
            )
        raise NoRoomError(
            f"{problem}, which is more than there is. It needs {needed} worker(s) with "
            f"{_gb(largest)} each to themselves: add machines and set {argument('workers')}, "
            f"or {smaller_data}"
        )


def _gb(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def estimate_memory(job: Job) -> MemoryEstimate:
    """Estimate a job whose reviews are on the same device as its model."""
    footprint = job.model_class.footprint(job.config) or _declared_footprint(job)
    return MemoryEstimate.of_run(footprint, DataSize.of(job.data))


def estimate_streaming(job: Job) -> MemoryEstimate | None:
    """Estimate the GPU memory of a job whose reviews stay on the host, if its model allows that."""
    size = DataSize.of(job.data)
    footprint = job.model_class.streamed_footprint(job.config, int(size.reviews))
    return None if footprint is None else MemoryEstimate.of(footprint, size)


def _declared_footprint(job: Job) -> Footprint:
    """For a model without an estimate of its own: its tables, and a copy of the reviews."""
    row_bytes = {"user": 0, "item": 0}
    for _, table in named_tables(declare_model(job.model_class, job.config, job.data.info)):
        for parameter in table.parameters(recurse=False):
            row_bytes[table.side] += _COPIES_OF_A_PARAMETER * parameter[0].nbytes
        for buffer in table.buffers(recurse=False):
            row_bytes[table.side] += _COPIES_OF_A_BUFFER * buffer[0].nbytes
    word = 4 if job.model_class.columns else 0
    return Footprint(review=60, word=word, user=row_bytes["user"], item=row_bytes["item"])


def require_memory(job: Job, placement: Placement, nodes: list[Node]) -> None:
    """Refuse a CPU job that can't fit on the nodes. Only its workers can judge a GPU job."""
    if not placement.gpus:
        hosts = [node for node in nodes if placement.workers_on(node)]
        estimate_memory(job).require(placement.workers, hosts)


def choose_data_device(job: Job, worker: Worker) -> torch.device:
    """Return where a worker keeps its reviews: on its GPU if they fit there, or else on the host.

    Raises NoRoomError if its GPU or its machine is too small for this number of workers.
    """
    workers = worker.group.size
    resident = estimate_memory(job)
    if worker.device.type == "cuda":
        card = torch.cuda.get_device_properties(worker.device).total_memory
        usable = card * job.gpu_share * USABLE_GPU
        if resident.per_worker(workers) <= usable:
            return worker.device
        gpus = [Node(cpus=0, gpus=1, memory=usable, count=workers)]
        (estimate_streaming(job) or resident).require(workers, gpus, "GPU memory")
    host_share = this_machine().memory / worker.group.local_size
    resident.require(workers, [Node(cpus=1, gpus=0, memory=host_share, count=workers)])
    return torch.device("cpu")
