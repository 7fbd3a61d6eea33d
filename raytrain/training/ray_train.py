"""Running a function on a group of workers with Ray Train."""

import logging
import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import ray
import ray.train
import torch
import torch.distributed as dist
from ray._private.worker import get_dashboard_url
from ray.exceptions import RayError
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from raytrain.distributed import shared_memory
from raytrain.distributed.group import ProcessGroup
from raytrain.distributed.resources import Plan, cores, use_threads
from raytrain.errors import RaytrainError
from raytrain.io import progress
from raytrain.io.paths import StoragePath
from raytrain.io.polling import every
from raytrain.training.worker import Connected

T = TypeVar("T")
RESTARTS = 5
_TIMEOUT = timedelta(minutes=30)
_PATIENCE = 5.0  # Seconds.


class _Trainer(DataParallelTrainer):
    """Ray Train's own handler turns Ctrl-C into exit status 0, and leaves the workers running after a SIGTERM."""

    controller: Any = None

    def _register_sigint_handler(self, controller: Any) -> None:
        self.controller = controller

    def _create_default_callbacks(self) -> list[Any]:
        """Two of Ray's start an actor that we have no use for. Without a dashboard, one also stalls the end by 12 s."""
        unused = (
            (DatasetsCallback,)
            if get_dashboard_url()
            else (DatasetsCallback, PlacementGroupCleanerCallback)
        )
        return [
            each for each in super()._create_default_callbacks() if not isinstance(each, unused)
        ]

    def fit(self) -> Any:
        try:
            return super().fit()
        except (KeyboardInterrupt, SystemExit):
            if self.controller:
                with suppress(RayError):  # It answers by exiting.
                    ray.get(self.controller.abort.remote(), timeout=_PATIENCE)
            raise


class _SeeingPeers(Backend):
    share_cuda_visible_devices = (
        True  # NCCL links a machine's GPUs directly only if each worker sees them all.
    )


class _Peers(BackendConfig):
    backend_cls = _SeeingPeers


def run_on_workers(
    function: Callable[[ProcessGroup, torch.device], T],
    plan: Plan,
    scratch: StoragePath,
    reviews: int,
) -> T:
    """Returns the first worker's result. When a worker or its node dies, all start `function` again."""

    memory = shared_memory.SHARED_MEMORY

    def on_worker() -> T | RaytrainError:
        try:
            with _joined(plan, reviews, memory) as (group, device):
                return function(group, device)
        except (
            RaytrainError
        ) as error:  # As a value it is not retried, and reaches the user without a traceback.
            return error

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    # TorchTrainer would open its rendezvous on every interface, and import torch in one more process.
    trainer = _Trainer(
        on_worker,
        backend_config=_Peers() if plan.gpus else BackendConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=plan.workers,
            use_gpu=plan.gpus > 0,
            resources_per_worker={"CPU": plan.cpus} | ({"GPU": plan.gpus} if plan.gpus else {}),
        ),
        run_config=ray.train.RunConfig(
            name=uuid4().hex,
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
        ),
    )
    try:
        with _telling_of_waits(plan):
            result: T | RaytrainError = trainer.fit().return_value
    except ray.train.TrainingFailedError as error:
        cause = str(error).strip().splitlines()[-1]
        raise RaytrainError(
            f"the workers failed repeatedly; the same command resumes. Last: {cause}"
        ) from error
    if isinstance(result, RaytrainError):
        raise result
    return result


def _telling_of_waits(plan: Plan) -> AbstractContextManager[None]:
    """Ray Train waits for nodes that are starting, or lost, in silence and for ever."""
    was_short = False

    def watch() -> None:
        nonlocal was_short
        have = ray.cluster_resources()
        short = (
            have.get("CPU", 0) < plan.workers * plan.cpus
            or have.get("GPU", 0) < plan.workers * plan.gpus
        )
        if short and not was_short:
            progress.say(
                f"Waiting for nodes with room for {plan.workers} worker(s). "
                "If none will come, interrupt this and repeat it with fewer --workers"
            )
        was_short = short

    return every(_PATIENCE, watch)


@contextmanager
def _joined(plan: Plan, reviews: int, memory: Path) -> Iterator[tuple[ProcessGroup, torch.device]]:
    context = ray.train.get_context()
    use_threads(min(plan.cpus, cores() // context.get_local_world_size()), reviews // plan.workers)
    device = torch.device("cpu")
    if plan.gpus:
        from ray.train.torch import get_device

        torch.cuda.set_device(device := get_device())
    if plan.workers == 1:
        yield ProcessGroup(), device
        return
    rank, address = context.get_world_rank(), ray.util.get_node_ip_address()
    if not plan.gpus and context.get_local_world_size() == plan.workers and memory.is_dir():
        with shared_memory.gathered(rank, plan.workers, memory, broadcast_from_rank_zero) as group:
            yield group, device
        return
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(variable, _interface(address))
    store = _store(rank, plan.workers, address)
    backend = "nccl" if plan.gpus else "gloo"
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=plan.workers, timeout=_TIMEOUT
    )
    try:
        yield Connected(device, context.get_local_world_size()), device
    finally:
        dist.destroy_process_group()


def _store(rank: int, workers: int, address: str) -> dist.Store:
    """Where the workers meet. On one machine it is a file: torch's TCP store has no password, and sends DNS queries."""
    if ip_address(address).is_loopback:
        path = None
        if rank == 0:
            descriptor, path = tempfile.mkstemp(
                prefix="raytrain-"
            )  # The last worker to leave removes it.
            os.close(descriptor)
        return dist.FileStore(broadcast_from_rank_zero(path), workers)
    if rank == 0:
        listener = socket.create_server((address, 0))
        host, port = broadcast_from_rank_zero(listener.getsockname())
        return dist.TCPStore(
            host, port, workers, True, _TIMEOUT, master_listen_fd=listener.detach()
        )
    host, port = broadcast_from_rank_zero(None)
    return dist.TCPStore(host, port, workers, False, _TIMEOUT)


def _interface(address: str) -> str:
    """The network interface that Ray uses; torch would go by the host's name, which often points elsewhere."""
    import psutil

    return next(
        str(name)
        for name, found in psutil.net_if_addrs().items()
        if address in [a.address for a in found]
    )
