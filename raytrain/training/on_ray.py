"""Running a function on a group of workers with Ray Train."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar
from uuid import uuid4

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.backend import BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from raytrain.errors import RaytrainError
from raytrain.models.group import Group
from raytrain.storage import Place
from raytrain.training.resources import Plan, cores, use_threads
from raytrain.training.worker import Connected

T = TypeVar("T")
RESTARTS = 5
_TIMEOUT = timedelta(minutes=30)


def run_on_workers(function: Callable[[Group, torch.device], T], plan: Plan, scratch: Place, reviews: int) -> T:
    """Returns the first worker's result. When a worker or its node dies, all start `function` again."""

    def on_worker() -> T | RaytrainError:
        try:
            with _joined(plan, reviews) as (group, device):
                return function(group, device)
        except RaytrainError as error:  # As a value it is not retried, and reaches the user without a traceback.
            return error

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    # TorchTrainer would open its rendezvous on every interface, and import torch in one more process.
    trainer = DataParallelTrainer(
        on_worker,
        backend_config=BackendConfig(),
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
        with _interruptible():
            result: T | RaytrainError = trainer.fit().return_value
    except ray.train.TrainingFailedError as error:
        cause = str(error).strip().splitlines()[-1]
        raise RaytrainError(f"the workers failed repeatedly; the same command resumes. Last: {cause}") from error
    if isinstance(result, RaytrainError):
        raise result
    return result


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ray Train answers Ctrl-C with exit status 0, and leaves its handler in place."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


@contextmanager
def _joined(plan: Plan, reviews: int) -> Iterator[tuple[Group, torch.device]]:
    context = ray.train.get_context()
    use_threads(min(plan.cpus, cores() // context.get_local_world_size()), reviews // plan.workers)
    device = torch.device("cuda", 0) if plan.gpus else torch.device("cpu")  # Ray shows a worker only its own GPU.
    if plan.workers == 1:
        yield Group(), device
        return
    rank, address = context.get_world_rank(), ray.util.get_node_ip_address()
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(variable, _interface(address))
    if rank == 0:
        listener = socket.create_server((address, 0))
        host, port = broadcast_from_rank_zero(listener.getsockname())
        store = dist.TCPStore(host, port, plan.workers, True, _TIMEOUT, master_listen_fd=listener.detach())
    else:
        host, port = broadcast_from_rank_zero(None)
        store = dist.TCPStore(host, port, plan.workers, False, _TIMEOUT)
    backend = "nccl" if plan.gpus else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=plan.workers, timeout=_TIMEOUT)
    try:
        yield Connected(), device
    finally:
        dist.destroy_process_group()


def _interface(address: str) -> str:
    """The network interface that Ray uses; torch would go by the host's name, which often points elsewhere."""
    import psutil

    return next(str(name) for name, found in psutil.net_if_addrs().items() if address in [a.address for a in found])
