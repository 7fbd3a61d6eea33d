"""The Ray that a command starts for itself. tests/cluster interrupts the other commands too."""

import json
import os
import signal
import subprocess
import sys
from ipaddress import ip_address

import pytest

from tests import breaking, watched

pytestmark = pytest.mark.slow
needs_namespaces = pytest.mark.skipif(not watched.possible(), reason="cannot make namespaces")

CALL_AND_COMPARE = """
import json, os, sys
before = dict(os.environ)
import raytrain
data, out = sys.argv[1:]
{call}
print(json.dumps(sorted({{name for name, _ in before.items() ^ os.environ.items()}})))
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return breaking.prepare_data(tmp_path_factory.mktemp("private") / "data")


def train(data, out, *more):
    arguments = breaking.train_arguments("aae-rs", data, out, "--workers=2", *more)
    return [*breaking.RAYTRAIN, *arguments]


@needs_namespaces
def test_it_contacts_nothing_listens_on_loopback_and_leaves_nothing(data, tmp_path):
    seen = watched.watch(train(data, tmp_path / "run"))
    assert seen.status == 0, seen.errors
    assert (seen.unroutable, seen.queries) == (0, [])
    for owner, address, _ in seen.listeners:
        assert ip_address(address.removeprefix("::ffff:")).is_loopback, owner
    ports = {port for owner, _, port in seen.listeners if owner.startswith("ray::RayTrainWorker")}
    assert len(ports) >= 2
    assert (seen.left, seen.home) == ([], [])
    for line in seen.errors.splitlines():
        assert line.startswith(("Training ", "Epoch ")), seen.errors


@needs_namespaces
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_ctrl_c_or_a_kill_leaves_nothing(data, tmp_path, sent, status):
    """Nothing reaps orphans in the watch's namespace, as in a container without an init."""
    command = train(data, tmp_path / "run", "--set=epochs=100000")
    seen = watched.watch(command, send=sent, when="ray::RayTrainWorker")
    assert (seen.status, seen.left) == (status, []), seen.errors
    assert (seen.unroutable, seen.queries) == (0, [])
    assert "Traceback" not in seen.errors
    assert not (tmp_path / "run").exists()


@needs_namespaces
def test_the_watch_notices_what_it_looks_for():
    script = (
        "import socket, time\n"
        "kept = socket.create_server(('', 0))\n"
        "time.sleep(2)\n"
        "socket.getaddrinfo('nowhere.invalid', 1)\n"
    )
    seen = watched.watch([sys.executable, "-c", script])
    assert [address for _, address, _ in seen.listeners] == ["0.0.0.0"]
    assert any("nowhere" in query for query in seen.queries)


@pytest.mark.parametrize(
    "call",
    [
        "raytrain.train('aae-rs', data, out, settings={'epochs': 1})",
        "raytrain.train('aae-rs', data, out, settings={'epochs': 1}, workers=2)",
        "raytrain.tune({'models': ['bias'], 'search': 'optuna', 'trials': 1, "
        "'space': {'epochs': [1, 2]}}, data, out)",
    ],
    ids=["train", "train on workers", "tune"],
)
def test_a_call_leaves_the_environment_as_it_was(call, data, tmp_path):
    # Without what this process's imports have set, which would hide the same change there.
    kept = ("PATH", "HOME", "TMPDIR", "LANG", "LD_LIBRARY_PATH")
    environment = {name: os.environ[name] for name in kept if name in os.environ}
    line = [sys.executable, "-c", CALL_AND_COMPARE.format(call=call), data, tmp_path / "out"]
    printed = subprocess.check_output(line, env=environment)
    set_by_imports = {"CRC32C_SW_MODE", "TORCHINDUCTOR_CACHE_DIR", "_RJEM_MALLOC_CONF"}
    assert set(json.loads(printed)) - set_by_imports <= {"THP_MEM_ALLOC_ENABLE"}
