"""`prepare` loses nodes for good, and with them the rows in their object stores."""

import gzip
import json
import secrets
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

import raytrain
from raytrain import synthetic
from tests import breaking
from tests.cluster.hosts import finish

ADDRESS = "127.0.0.1:6391"
SETTINGS = {"buckets": 96, "core": 2}


class Node:
    """A node in a process namespace of its own, so that all its processes can end at once."""

    def __init__(self, environment, folder, *options):
        started = Path(folder, secrets.token_hex(4))
        script = (
            f"{sys.prefix}/bin/ray start --object-store-memory={2**28} {' '.join(options)}\n"
            f"touch {started}\n"
            "sleep infinity"
        )
        unshare = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self.process = breaking.start(*environment, *unshare, "bash", "-ec", script)
        breaking.wait_until(started.exists, self.process, pause=0.1)

    def runs(self, task):
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(f"ray::{task}"):
                    return True
        return False

    def power_off(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def site():
    """The environment of a cluster whose head has no CPU, and its three workers."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        environment = ["env", f"RAY_TMPDIR={folder}", f"RAY_AUTH_TOKEN={secrets.token_hex()}"]
        head = ["--head", f"--port={ADDRESS.partition(':')[2]}", "--include-dashboard=false"]
        stack.callback(Node(environment, folder, *head, "--num-cpus=0").power_off)
        workers = []
        for _ in range(3):
            workers.append(Node(environment, folder, f"--address={ADDRESS}", "--num-cpus=1"))
            stack.callback(workers[-1].power_off)
        yield environment, workers


def lose_the_node_that_runs(task, workers, command):
    def find():
        return next((node for node in workers if node.runs(task)), None)

    node = breaking.wait_until(find, command)
    node.power_off()
    workers.remove(node)


def test_prepare_outlives_a_node_in_reading_and_another_in_a_shuffle(site, tmp_path):
    environment, workers = site
    lines = synthetic.write(tmp_path / "all.jsonl", 120_000).read_bytes().splitlines(keepends=True)
    dumps = tmp_path / "dumps"
    dumps.mkdir()
    for part in range(6):
        (dumps / f"{part}.jsonl.gz").write_bytes(gzip.compress(b"".join(lines[part::6]), 1))
    raytrain.prepare(dumps, tmp_path / "on-threads", **SETTINGS)

    options = [f"--{name}={value}" for name, value in SETTINGS.items()]
    arguments = ["prepare", dumps, f"--out={tmp_path}/data", f"--address={ADDRESS}", *options]
    command = breaking.start(*environment, *breaking.RAYTRAIN, *arguments)
    stages = tmp_path / "data.partial"
    breaking.wait_until(lambda: list(stages.glob("*/keys/[0-9]*")), command)
    lose_the_node_that_runs("ReadChunks", workers, command)
    breaking.wait_until(lambda: list(stages.glob("*/finished/count_words")), command)
    # By now the node holds a part of every bucket's words, which Ray has to encode again.
    lose_the_node_that_runs("HashShuffleReduce", workers, command)
    finish(command)

    found, wanted = (
        json.loads((tmp_path / name / "manifest.json").read_text())
        for name in ("data", "on-threads")
    )
    assert found == wanted
    assert not stages.exists()
