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
