"""A cluster like cluster.yaml's: a head with no CPUs, and workers that start on demand."""

import json
import secrets
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

from raytrain import synthetic
from raytrain.io.manifest import kind_of
from tests import breaking
from tests.cluster.hosts import finish

CONFIG = {
    "cluster_name": "growing",
    "max_workers": 2,
    "idle_timeout_minutes": 0.25,
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    **{
        f"{kind}_commands": [] for kind in ("initialization", "setup", "head_setup", "worker_setup")
    },
    **{f"{kind}_start_ray_commands": [] for kind in ("head", "worker")},
    # Its nodes are processes of this machine.
    "provider": {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "head_node_id": FAKE_HEAD_NODE_ID,
        "launch_multiple": True,
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "cpu": {
            "resources": {"CPU": 1, "object_store_memory": 2**28},
            "node_config": {},
            "max_workers": 2,
        },
    },
}
START = f"""
export RAY_FAKE_CLUSTER=1 RAY_enable_autoscaler_v2=1 AUTOSCALER_UPDATE_INTERVAL_S=1
export RAY_CLOUD_INSTANCE_ID={FAKE_HEAD_NODE_ID}
export RAY_OVERRIDE_NODE_ID_FOR_TESTING={FAKE_HEAD_NODE_ID}
{sys.prefix}/bin/ray start --head --num-cpus=0 --include-dashboard=false \\
  --autoscaling-config="$HOME/ray_bootstrap_config.yaml"
touch "$RAY_TMPDIR/started"
sleep infinity
"""


@pytest.fixture(scope="module")
def run():
    """Runs raytrain beside the head, in a process namespace whose end is the cluster's too."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ray_bootstrap_config.yaml").write_text(json.dumps(CONFIG))
        environment = [
            "env",
            f"HOME={folder}",
            f"RAY_TMPDIR={folder}",
            f"RAY_AUTH_TOKEN={secrets.token_hex()}",
        ]
        unshare = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
        with breaking.start(*environment, *unshare, "bash", "-ec", START) as head:
            try:
                breaking.wait_until(Path(folder, "started").exists, head)
                (inside,) = psutil.Process(head.pid).children()
                enter = ["nsenter", f"--target={inside.pid}", "--pid", "--mount", "--wd"]

                def run_inside(*arguments, status=0):
                    line = [*breaking.RAYTRAIN, *map(str, arguments), "--address=auto"]
                    return finish(breaking.start(*environment, *enter, *line), status)

                yield run_inside
                inside.kill()
                head.wait()
            finally:
                head.kill()


def test_a_local_path_is_refused_before_any_worker_is_up(run, tmp_path):
    dump = synthetic.write(tmp_path / "films.jsonl", 1_000)
    output = run("prepare", dump, "--out", tmp_path / "data", status=2)
    assert "will not be visible on the nodes that the cluster starts" in output
    assert [path.name for path in tmp_path.iterdir()] == ["films.jsonl"]


def test_commands_plan_for_the_nodes_that_can_be_started(run, tmp_path):
    with breaking.moto_bucket("autoscaling") as bucket:
        (bucket / "films.jsonl").write_bytes(
            synthetic.write(tmp_path / "films.jsonl", 3_000).read_bytes()
        )
        run("prepare", bucket / "films.jsonl", "--buckets=3", "--out", bucket / "data")
        train = "train", "bias", bucket / "data", "--out", bucket / "run"
        assert "there is room for 2" in run(*train, "--workers=3", status=2)
        run(*train, "--workers=2")
        assert kind_of(bucket / "run") == "run"
        (bucket / "sweep.yaml").write_json({"models": ["bias"], "seeds": [0, 1]})
        # Only on a cluster that has shrunk to its head is a local path refused in these words.
        local = "train", "bias", bucket / "data", "--out", tmp_path / "run", "--workers=3"
        breaking.wait_until(lambda: "will not be visible" in run(*local, status=2), pause=10)
        run("tune", bucket / "sweep.yaml", bucket / "data", "--out", bucket / "sweep")
        assert kind_of(bucket / "sweep") == "sweep"
