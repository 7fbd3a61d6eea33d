from concurrent.futures import Future, ThreadPoolExecutor

import pytest
import torch

from raytrain.distributed import shared_memory


def on_neighbours(size, folder, work):
    place = Future()

    def broadcast(given):
        if given:
            place.set_result(given)
        return place.result()

    def worker(rank):
        with shared_memory.gathered(rank, size, folder, broadcast) as group:
            return work(group)

    with ThreadPoolExecutor(size) as pool:
        return [pool.submit(worker, rank) for rank in range(size)]


@pytest.mark.parametrize("size", [2, 3, 5])
def test_every_worker_gets_the_sum_of_any_tensor(size, tmp_path, monkeypatch):
    monkeypatch.setattr(shared_memory, "_BOARD_BYTES", 1000)
    torch.manual_seed(0)
    stacks = [
        torch.randint(50, (size, *shape)).to(kind)
        for shape in ((), (0,), (1,), (7, 301), (3,))
        for kind in (torch.float32, torch.float64, torch.int64, torch.uint8)
    ]
    results = on_neighbours(
        size, tmp_path, lambda group: [group.sum(each[group.rank].clone().t()) for each in stacks]
    )
    for result in results:
        torch.testing.assert_close(
            result.result(), [each.sum(0, dtype=each.dtype).t() for each in stacks]
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("leaver", [0, 2])
def test_nobody_waits_for_a_worker_that_has_ended(leaver, tmp_path):
    results = on_neighbours(
        3, tmp_path, lambda group: group.rank == leaver or group.sum(torch.ones(3))
    )
    assert [isinstance(result.exception(), ConnectionError) for result in results] == [
        r != leaver for r in range(3)
    ]
