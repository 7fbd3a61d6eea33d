"""`prepare` loses nodes for good, and with them the rows in their object stores."""

import gzip
import json
import secrets
from contextlib import suppress

import psutil
import pytest
from ray.cluster_utils import Cluster

import raytrain
from raytrain import synthetic
from tests import breaking
from tests.cluster.hosts import finish

SETTINGS = {"buckets": 96, "core": 2}


@pytest.fixture
def cluster(monkeypatch):
    """A head without CPUs and three workers. Each is a raylet with an object store of its own."""
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    nodes = Cluster()
    try:
        for cpus in (0, 1, 1, 1):
            nodes.add_node(num_cpus=cpus, object_store_memory=2**28, include_dashboard=False)
        yield nodes
    finally:
        nodes.shutdown()


def runs(node, task):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    for process in raylet.children(recursive=True):
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith(f"ray::{task}"):
                return True
    return False


def lose_the_node_that_runs(task, cluster, command):
    def find():
        return next((node for node in cluster.worker_nodes if runs(node, task)), None)

    cluster.remove_node(breaking.wait_until(find, command), allow_graceful=False)


def test_prepare_outlives_a_node_in_reading_and_another_in_a_shuffle(cluster, tmp_path):
    lines = synthetic.write(tmp_path / "all.jsonl", 120_000).read_bytes().splitlines(keepends=True)
    dumps = tmp_path / "dumps"
    dumps.mkdir()
    for part in range(6):
        (dumps / f"{part}.jsonl.gz").write_bytes(gzip.compress(b"".join(lines[part::6]), 1))
    raytrain.prepare(dumps, tmp_path / "on-threads", **SETTINGS)

    options = [f"--{name}={value}" for name, value in SETTINGS.items()]
    arguments = [
        "prepare",
        dumps,
        f"--out={tmp_path}/data",
        f"--address={cluster.address}",
        *options,
    ]
    command = breaking.start(*breaking.RAYTRAIN, *arguments)
    stages = tmp_path / "data.partial"
    breaking.wait_until(lambda: list(stages.glob("*/keys/[0-9]*")), command)
    lose_the_node_that_runs("MapBatches(read_reviews)", cluster, command)
    breaking.wait_until(lambda: list(stages.glob("*/finished/count_words")), command)
    # By now the node holds a part of every bucket's words, which Ray has to encode again.
    lose_the_node_that_runs("HashShuffleReduce", cluster, command)
    finish(command)

    found, wanted = (
        json.loads((tmp_path / name / "manifest.json").read_text())
        for name in ("data", "on-threads")
    )
    assert found == wanted
    assert not stages.exists()
