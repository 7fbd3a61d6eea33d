"""What the machine or the cluster has, and how a job's workers fit on it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from raytrain.distributed import cluster
from raytrain.distributed.nodes import node_types, require_shared
from raytrain.errors import RaytrainError, argument
from raytrain.io import progress
from raytrain.io.paths import StoragePath
from raytrain.io.polling import every

_REVIEWS_A_THREAD = 100_000
# More threads than these gain nothing.
_MOST_CPUS = 16
_MOST_CPUS_BESIDE_A_GPU = 4
_WATCH_SECONDS = 5.0


@dataclass(frozen=True)
class Node:
    """`count` machines of one kind. Memory is in bytes, and 0 means that it is unknown."""

    cpus: int
    gpus: int
    memory: float
    count: int = 1
    reservable: float = 0  # The memory that Ray hands out. It keeps the rest for its object store.


@dataclass(frozen=True)
class Placement:
    """How many workers a job has, and what each of them asks Ray for."""

    workers: int
    cpus: int
    gpus: float
    memory: int = 0  # Bytes.

    @property
    def resources(self) -> dict[str, float]:
        """One worker's resources, by Ray's names."""
        asked = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory}
        return {name: amount for name, amount in asked.items() if amount}

    def workers_on(self, node: Node) -> int:
        """Return how many such workers fit on one machine of this kind."""
        limits = [node.cpus // self.cpus]
        if self.gpus:
            limits.append(node.gpus * int(1 / self.gpus))
        if self.memory:
            limits.append(int(node.reservable // self.memory))
        return min(limits)

    def room(self, nodes: list[Node]) -> int:
        """Return how many such workers fit on the nodes."""
        return sum(node.count * self.workers_on(node) for node in nodes)

    def jobs_at_once(self, nodes: list[Node]) -> int:
        """Return how many such jobs the nodes have room for."""
        return self.room(nodes) // self.workers

    def reserving(self, memory: float, nodes: list[Node]) -> "Placement":
        """Ask for `memory` for each worker too, or for the most that Ray could ever grant them.

        Ray would wait for ever for more. Its autoscaler starts no node whose memory it doesn't
        know for a worker that asks for some, so with such nodes nothing is asked for.
        """
        hosts = [node for node in nodes if self.workers_on(node)]
        if not all(node.reservable for node in hosts):
            return self
        shares = [node.reservable // n for node in hosts for n in range(1, self.workers + 1)]
        options = [replace(self, memory=int(min(memory, share))) for share in shares]
        possible = [option for option in options if option.jobs_at_once(hosts)]
        return max(possible, key=lambda option: option.memory, default=self)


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


def _describe(resources: dict[str, float], count: int = 1) -> Node:
    cpus = int(resources.get("CPU", 0))
    gpus = int(resources.get("GPU", 0))
    reservable = resources.get("memory", 0)
    memory = reservable and reservable + resources.get("object_store_memory", 0)
    return Node(cpus, gpus, memory, count, reservable)


def _live_nodes() -> list[Node]:
    import ray

    return [_describe(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def cluster_nodes() -> list[Node]:
    """Describe the nodes that are up or, if an autoscaler may start more, the most there can be."""
    possible = [_describe(resources, count) for resources, count in node_types()]
    return max(_live_nodes(), possible, key=lambda nodes: sum(n.cpus * n.count for n in nodes))


@contextmanager
def available_nodes(address: str | None, *paths: StoragePath) -> Iterator[list[Node]]:
    """Yield this machine, or the nodes of a named cluster, which is joined and must see `paths`."""
    if not cluster.is_named(address):
        yield [this_machine()]
        return
    with cluster.connect(address):
        require_shared(*paths)
        yield cluster_nodes()


def announcing_missing_nodes(placement: Placement) -> AbstractContextManager[None]:
    """Say so whenever the cluster is too small for a job's workers. Ray Train keeps silent."""
    room_before = placement.workers

    def check() -> None:
        nonlocal room_before
        room = min(placement.room(_live_nodes()), placement.workers)
        if room != room_before and room < placement.workers:
            progress.say(
                f"Waiting for nodes: the cluster has room for {room} of {placement.workers} "
                "worker(s). Until more come, the run goes on with those if it fits on them"
            )
        room_before = room

    return every(_WATCH_SECONDS, check)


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
    room = Placement(workers, least_cpus, gpus).room(nodes)
    if room < workers:
        raise RaytrainError(
            f"{workers} worker(s) with {least_cpus} CPU(s) each were asked for, but there is room "
            f"for {room}; lower {argument('workers')}, "
            f"or use a larger cluster with {argument('address')}"
        )
    if cpus_per_worker:
        return Placement(workers, cpus_per_worker, gpus)
    most = min(max(node.cpus for node in nodes), _MOST_CPUS_BESIDE_A_GPU if gpus else _MOST_CPUS)
    options = (Placement(workers, cpus, gpus) for cpus in range(most, 0, -1))
    return next(option for option in options if option.jobs_at_once(nodes))
