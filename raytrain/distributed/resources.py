"""What the machine or the cluster has, and how a job's workers fit on it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from raytrain.distributed import cluster
from raytrain.distributed.nodes import node_types, require_shared
from raytrain.errors import RaytrainError, argument
from raytrain.io.paths import StoragePath

_REVIEWS_A_THREAD = 100_000
# More threads than these gain nothing.
_MOST_CPUS = 16
_MOST_CPUS_BESIDE_A_GPU = 4


@dataclass(frozen=True)
class Node:
    """`count` machines of one kind. A `memory` of 0 bytes means that it is unknown."""

    cpus: int
    gpus: int
    memory: float
    count: int = 1


@dataclass(frozen=True)
class Placement:
    """How many workers a job has, and the CPUs and GPUs of each."""

    workers: int
    cpus: int
    gpus: float

    def jobs_at_once(self, nodes: list[Node]) -> int:
        """Return how many such jobs the nodes have room for."""
        return _room(nodes, self.cpus, self.gpus) // self.workers


def _room(nodes: list[Node], cpus: int, gpus: float) -> int:
    """Return how many workers with these resources fit on the nodes."""
    workers = 0
    for node in nodes:
        by_gpus = node.gpus * int(1 / gpus) if gpus else node.cpus
        workers += node.count * min(node.cpus // cpus, by_gpus)
    return workers


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def set_threads(most: int, reviews: int) -> None:
    """Set torch's threads. On few reviews, they would wait for each other more than they work."""
    torch.set_num_threads(max(1, min(most, cores(), reviews // _REVIEWS_A_THREAD)))


def this_machine() -> Node:
    """Describe this machine, or the container that we are in, without starting Ray."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # The file says "max" where there is no limit.
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return Node(cores(), torch.cuda.device_count(), memory)


def cluster_nodes() -> list[Node]:
    """Describe the nodes that are up or, if an autoscaler may start more, the most there can be."""
    import ray

    def describe(resources: dict[str, float], count: int = 1) -> Node:
        memory = resources.get("memory", 0) + resources.get("object_store_memory", 0)
        return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), memory, count)

    up = [describe(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    possible = [describe(resources, count) for resources, count in node_types()]
    return max(up, possible, key=lambda nodes: sum(node.cpus * node.count for node in nodes))


@contextmanager
def available_nodes(address: str | None, *paths: StoragePath) -> Iterator[list[Node]]:
    """Yield this machine, or the nodes of a named cluster, which is joined and must see `paths`."""
    if not cluster.is_named(address):
        yield [this_machine()]
        return
    with cluster.connect(address):
        require_shared(*paths)
        yield cluster_nodes()


def place_workers(
    nodes: list[Node], workers: int, gpus_per_worker: float | None, cpus_per_worker: int | None
) -> Placement:
    """Check what was asked for. Left open, a worker gets a GPU if there are any, and most cores."""
    if workers < 1 or (cpus_per_worker is not None and cpus_per_worker < 1):
        raise RaytrainError(
            f"{argument('workers')} and {argument('cpus_per_worker')} must be at least 1"
        )
    all_gpus = sum(node.gpus * node.count for node in nodes)
    gpus = float(all_gpus > 0) if gpus_per_worker is None else gpus_per_worker
    if not 0 <= gpus <= 1 or (workers > 1 and 0 < gpus < 1):
        raise RaytrainError(
            f"a worker uses one GPU or none: {argument('gpus_per_worker')} is 0 or 1, "
            "with a worker for each GPU"
        )
    if workers * gpus > all_gpus:
        raise RaytrainError(
            f"{workers} worker(s) need {workers * gpus:g} GPU(s), but there are {all_gpus}; "
            f"ask for fewer, or pass {argument('gpus_per_worker', 0)}"
        )
    least_cpus = cpus_per_worker or 1
    room = _room(nodes, least_cpus, gpus)
    if room < workers:
        raise RaytrainError(
            f"{workers} worker(s) with {least_cpus} CPU(s) each were asked for, but there is room "
            f"for {room}; lower {argument('workers')}, "
            f"or use a larger cluster with {argument('address')}"
        )
    if cpus_per_worker:
        return Placement(workers, cpus_per_worker, gpus)
    most = min(max(node.cpus for node in nodes), _MOST_CPUS_BESIDE_A_GPU if gpus else _MOST_CPUS)
    fitting = [cpus for cpus in range(1, most + 1) if _room(nodes, cpus, gpus) >= workers]
    return Placement(workers, max(fitting), gpus)
