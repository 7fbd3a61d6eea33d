"""How the workers of a Ray Train job find each other and form a ProcessGroup."""

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path

import psutil
import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

from raytrain.distributed.group import ProcessGroup, TorchProcessGroup
from raytrain.distributed.shared_memory import shared_memory_group

_TIMEOUT = timedelta(minutes=30)


@contextmanager
def join_process_group(device: torch.device, shared_memory: Path) -> Iterator[ProcessGroup]:
    """Yield this worker's group. Every worker of the job calls it.

    CPU workers that are all on one machine sum through the mount `shared_memory`, if it exists.
    Others use gloo, and GPU workers use NCCL.
    """
    context = ray.train.get_context()
    rank = context.get_world_rank()
    world_size = context.get_world_size()
    local_size = context.get_local_world_size()
    if world_size == 1:
        yield ProcessGroup()
        return
    if device.type == "cpu" and local_size == world_size and shared_memory.is_dir():
        with shared_memory_group(
            rank, world_size, shared_memory, broadcast_from_rank_zero
        ) as group:
            yield group
        return

    address = ray.util.get_node_ip_address()
    # torch would choose the interface by the host's name, which often points elsewhere.
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(variable, _interface_with(address))
    # torch's TCP store has no password and sends DNS queries, so one machine uses a file.
    is_private = ip_address(address).is_loopback
    store = _file_store(rank, world_size) if is_private else _tcp_store(rank, world_size, address)
    backend = "gloo" if device.type == "cpu" else "nccl"
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=world_size, timeout=_TIMEOUT
    )
    try:
        yield TorchProcessGroup(device, local_size)
    finally:
        dist.destroy_process_group()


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
