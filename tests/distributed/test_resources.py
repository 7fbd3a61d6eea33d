import pytest

from raytrain import RaytrainError
from raytrain.distributed.resources import Node, Placement, place_workers

CPUS = Node(cpus=8, gpus=0, memory=0, count=2)
GPUS = Node(cpus=48, gpus=4, memory=0)


def test_workers_share_out_cores_and_take_gpus_when_there_are_any():
    assert place_workers([CPUS], 3, None, None) == Placement(workers=3, cpus=4, gpus=0)
    assert place_workers([CPUS, GPUS], 4, None, None) == Placement(workers=4, cpus=4, gpus=1)
    assert place_workers([GPUS], 1, 0.25, 1).jobs_at_once([GPUS]) == 16


@pytest.mark.parametrize(
    ("node", "workers", "gpus", "message"),
    [(CPUS, 1, 1, "there are 0"), (GPUS, 5, None, "there are 4"), (CPUS, 17, None, "room for 16")],
)
def test_more_than_there_is_is_refused(node, workers, gpus, message):
    with pytest.raises(RaytrainError, match=message):
        place_workers([node], workers, gpus, None)


def test_trials_are_packed_by_their_memory_too():
    nodes = [Node(cpus=0, gpus=0, memory=90e9, reservable=60e9), Node(8, 0, 16e9, 2, 10e9)]
    trial = Placement(workers=1, cpus=1, gpus=0).reserving(3e9, nodes)
    assert trial.resources == {"CPU": 1, "memory": 3e9}
    assert trial.jobs_at_once(nodes) == 6


@pytest.mark.parametrize(("workers", "granted"), [(2, 10e9), (3, 5e9), (16, 1.25e9)])
def test_no_more_memory_is_asked_for_than_ray_can_grant(workers, granted):
    nodes = [Node(cpus=8, gpus=0, memory=16e9, count=2, reservable=10e9)]
    placement = Placement(workers, cpus=1, gpus=0).reserving(12e9, nodes)
    assert (placement.memory, placement.jobs_at_once(nodes)) == (granted, 1)


def test_none_is_asked_of_nodes_whose_memory_the_autoscaler_does_not_know():
    assert Placement(2, cpus=1, gpus=0).reserving(1e9, [CPUS]).resources == {"CPU": 1}
