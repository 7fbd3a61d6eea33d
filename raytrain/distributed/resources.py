"""What the machine or the cluster has, and how a job's workers fit on it."""

import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from raytrain.distributed import cluster
from raytrain.errors import RaytrainError
from raytrain.io.paths import StoragePath

_REVIEWS_A_THREAD = 100_000


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float
    count: int = 1


@dataclass(frozen=True)
class Plan:
    workers: int
    cpus: int  # Each worker's.
    gpus: float

    def copies(self, nodes: list[Node]) -> int:
        """How many such jobs fit at once."""
        return _room(nodes, self.cpus, self.gpus) // self.workers


def _room(nodes: list[Node], cpus: int, gpus: float) -> int:
    return sum(
        n.count * min(n.cpus // cpus, n.gpus * int(1 / gpus) if gpus else n.cpus) for n in nodes
    )


def use_threads(most: int, reviews: int) -> None:
    """On few reviews, threads spend longer waiting for each other than working."""
    torch.set_num_threads(max(1, min(most, cores(), reviews // _REVIEWS_A_THREAD)))


def survey(stack: ExitStack, address: str | None, *places: StoragePath) -> list[Node]:
    """This machine, without starting Ray; or a named cluster, which stays joined and must see `places`."""
    if not cluster.named(address):
        return this_machine()
    stack.enter_context(cluster.connect(address))
    cluster.require_shared(*places)
    return cluster_nodes()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def this_machine() -> list[Node]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # A container's limit; "max" where there is none.
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return [Node(cores(), torch.cuda.device_count(), memory)]


def cluster_nodes() -> list[Node]:
    """The nodes that are up or, if there is an autoscaler that may start more, the most there can be."""
    import ray

    def node(resources: dict[str, float], count: int = 1) -> Node:
        memory = resources.get("memory", 0) + resources.get("object_store_memory", 0)
        return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), memory, count)

    up = [node(found["Resources"]) for found in ray.nodes() if found["Alive"]]
    possible = [node(*kind) for kind in cluster.node_types()]
    return max(up, possible, key=lambda nodes: sum(n.cpus * n.count for n in nodes))


def plan(
    nodes: list[Node], workers: int, gpus_per_worker: float | None, cpus_per_worker: int | None
) -> Plan:
    """Left open, a worker gets a GPU if there are any, and as many cores as fit."""
    if workers < 1 or (cpus_per_worker is not None and cpus_per_worker < 1):
        raise RaytrainError("--workers and --cpus-per-worker must be at least 1")
    all_gpus = sum(node.gpus * node.count for node in nodes)
    gpus = float(all_gpus > 0) if gpus_per_worker is None else gpus_per_worker
    if not 0 <= gpus <= 1 or (workers > 1 and 0 < gpus < 1):
        raise RaytrainError(
            "a worker uses one GPU or none: give --gpus-per-worker 0 or 1, and a worker for each GPU"
        )

    room = partial(_room, nodes, gpus=gpus)
    if workers * gpus > all_gpus:
        raise RaytrainError(
            f"{workers} worker(s) need {workers * gpus:g} GPU(s), but there are {all_gpus}; "
            "ask for fewer, or pass --gpus-per-worker 0"
        )
    least = cpus_per_worker or 1
    if room(least) < workers:
        raise RaytrainError(
            f"{workers} worker(s) with {least} CPU(s) each were asked for, but there is room for {room(least)}; "
            "lower --workers, or use a larger cluster with --address"
        )
    most = min(
        max(node.cpus for node in nodes), 4 if gpus else 16
    )  # More threads than this gain nothing.
    return Plan(
        workers, cpus_per_worker or max(c for c in range(1, most + 1) if room(c) >= workers), gpus
    )
