import pytest

from raytrain import cluster


@pytest.fixture(scope="session")
def ray_cluster():
    """A real, private Ray. It claims four CPUs so that three workers fit on a smaller machine."""
    with cluster.connect(cpus=4):
        yield
