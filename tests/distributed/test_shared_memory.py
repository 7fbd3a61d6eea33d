from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import pytest
import torch

from raytrain.distributed import shared_memory
from raytrain.distributed.group import WorkerLostError


def on_workers(size, mount, work):
    """Run `work` on threads that share a group, and return their futures by rank."""
    folder = Future()

    def broadcast(given):
        if given:
            folder.set_result(given)
        return folder.result()

    def worker(rank):
        with closing(shared_memory.join_shared_memory(rank, size, mount, broadcast)) as group:
            return work(group)

    with ThreadPoolExecutor(size) as pool:
        return [pool.submit(worker, rank) for rank in range(size)]


@pytest.mark.parametrize("size", [2, 3, 5])
def test_every_worker_gets_the_sum_of_any_tensor(size, tmp_path, monkeypatch):
    monkeypatch.setattr(shared_memory, "_BUFFER_BYTES", 1000)
    torch.manual_seed(0)
    stacks = [
        torch.randint(50, (size, *shape)).to(dtype)
        for shape in ((), (0,), (1,), (7, 301), (3,))
        for dtype in (torch.float32, torch.float64, torch.int64, torch.uint8)
    ]

    def work(group):
        return [group.all_reduce(stack[group.rank].clone().t()) for stack in stacks]

    expected = [stack.sum(0, dtype=stack.dtype).t() for stack in stacks]
    for future in on_workers(size, tmp_path, work):
        torch.testing.assert_close(future.result(), expected)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("leaver", [0, 2])
def test_nobody_waits_for_a_worker_that_has_ended(leaver, tmp_path):
    def work(group):
        if group.rank != leaver:
            group.all_reduce(torch.ones(3))

    futures = on_workers(3, tmp_path, work)
    were_told = [isinstance(future.exception(), WorkerLostError) for future in futures]
    assert were_told == [rank != leaver for rank in range(3)]
