"""How the workers of a Ray Train job find each other and form a ProcessGroup."""

import os
import socket
import tempfile
from dataclasses import dataclass, field
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path

import psutil
import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig

from raytrain.distributed import shared_memory
from raytrain.distributed.group import ProcessGroup, TorchProcessGroup

_TIMEOUT = timedelta(minutes=30)


class _Backend(Backend):
    # NCCL links a machine's GPUs directly only if each worker sees them all.
    share_cuda_visible_devices = True


@dataclass
class GroupConfig(TorchConfig):
    """TorchTrainer's backend config. Ray's own opens a store on every interface, with no password.

    This one opens nothing. The workers call `join`.
    """

    mount: Path = field(default_factory=lambda: shared_memory.SHARED_MEMORY)

    @property
    def backend_cls(self) -> type[Backend]:
        """The backend that Ray Train starts before the workers' loop."""
        return _Backend

    def join(self, device: torch.device) -> ProcessGroup:
        """Return this worker's group. Every worker of the job calls it.

        CPU workers that are all on one machine sum through the shared memory at `mount`, if it
        exists. Others use gloo, and GPU workers use NCCL.
        """
        context = ray.train.get_context()
        rank = context.get_world_rank()
        world_size = context.get_world_size()
        local_size = context.get_local_world_size()
        if world_size == 1:
            return ProcessGroup()
        if device.type == "cpu" and local_size == world_size and self.mount.is_dir():
            return shared_memory.join_shared_memory(
                rank, world_size, self.mount, broadcast_from_rank_zero
            )
        _init_torch_distributed(str(self.backend), rank, world_size)
        return TorchProcessGroup(device, local_size)


def _init_torch_distributed(backend: str, rank: int, world_size: int) -> None:
    address = ray.util.get_node_ip_address()
    # torch would choose the interface by the host's name, which often points elsewhere.
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(variable, _interface_with(address))
    # A collective that has lost a worker then fails, and does not hang.
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
    # torch's TCP store has no password and sends DNS queries, so one machine uses a file.
    is_private = ip_address(address).is_loopback
    store = _file_store(rank, world_size) if is_private else _tcp_store(rank, world_size, address)
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=world_size, timeout=_TIMEOUT
    )


def _file_store(rank: int, world_size: int) -> dist.Store:
    path = None
    if rank == 0:
        descriptor, path = tempfile.mkstemp(prefix="raytrain-")  # The last worker removes it.
        os.close(descriptor)
    return dist.FileStore(broadcast_from_rank_zero(path), world_size)


def _tcp_store(rank: int, world_size: int, address: str) -> dist.Store:
    """Return a store that listens on `address` alone."""
    if rank != 0:
        host, port = broadcast_from_rank_zero(None)
        return dist.TCPStore(host, port, world_size, is_master=False, timeout=_TIMEOUT)
    listener = socket.create_server((address, 0))
    host, port = broadcast_from_rank_zero(listener.getsockname())
    return dist.TCPStore(
        host, port, world_size, is_master=True, timeout=_TIMEOUT, master_listen_fd=listener.detach()
    )


def _interface_with(address: str) -> str:
    interfaces = psutil.net_if_addrs()
    return next(
        str(name)
        for name, addresses in interfaces.items()
        if any(each.address == address for each in addresses)
    )
