import subprocess
import sys

import pytest
import torch

import raytrain
from raytrain.distributed import cluster
from tests.support import needs_shared, reviews

torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        starts_processes = {"ray_cluster", "command"} & set(item.fixturenames)
        if starts_processes or needs_shared.mark in item.iter_markers():
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module")
def ray_cluster():
    """A real, private Ray. It claims four CPUs so that three workers fit on a smaller machine.

    While it is up every command runs on it. So a module asks for it for all its tests, with
    `pytestmark`, or for none.
    """
    with cluster.connect(cpus=4):
        yield


@pytest.fixture(scope="session")
def films(tmp_path_factory):
    """DATA of one domain."""
    return raytrain.prepare(
        reviews("films"), tmp_path_factory.mktemp("data") / "films", buckets=6
    ).path


@pytest.fixture(scope="session")
def both(tmp_path_factory):
    """DATA of two domains, with cold-start users."""
    out = tmp_path_factory.mktemp("data") / "both"
    return raytrain.prepare(
        reviews("films"), out, auxiliary=reviews("books"), split="cold", buckets=6
    ).path


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """`trained(model, data)` is a RUN with the model's defaults, made once."""
    runs = {}

    def run(model, data):
        if (model, data) not in runs:
            runs[model, data] = raytrain.train(
                model, data, tmp_path_factory.mktemp("run") / model
            ).run
        return runs[model, data]

    return run


@pytest.fixture
def command(tmp_path):
    """Runs the command line in a new process."""

    def run(*arguments):
        line = [sys.executable, "-m", "raytrain", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, cwd=tmp_path, check=False)

    return run
