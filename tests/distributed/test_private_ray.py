"""The Ray that a command starts for itself. tests/cluster/test_signals.py interrupts the other commands too."""

import signal
from ipaddress import ip_address

import pytest

from tests import breaking, watched

pytestmark = pytest.mark.skipif(not watched.possible(), reason="cannot make namespaces")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return breaking.prepare_data(tmp_path_factory.mktemp("private") / "data")


def train(data, out, *more):
    return [
        *breaking.RAYTRAIN,
        *breaking.train_arguments("aae-rs", data, out, "--workers=2", *more),
    ]


def test_it_contacts_nothing_listens_on_loopback_and_leaves_nothing(data, tmp_path):
    seen = watched.watch(train(data, tmp_path / "run"))
    assert seen.status == 0, seen.errors
    assert (seen.unroutable, seen.queries) == (0, [])
    assert [
        each
        for each in seen.listeners
        if not ip_address(each[1].removeprefix("::ffff:")).is_loopback
    ] == []
    assert (
        len({port for owner, _, port in seen.listeners if owner.startswith("ray::RayTrainWorker")})
        >= 2
    )
    assert (seen.left, seen.home) == ([], [])
    assert all(line.startswith(("Training ", "Epoch ")) for line in seen.errors.splitlines()), (
        seen.errors
    )


def test_ctrl_c_leaves_nothing(data, tmp_path):
    command = train(data, tmp_path / "run", "--set=epochs=100000")
    seen = watched.watch(command, send=signal.SIGINT, when="ray::RayTrainWorker")
    assert (seen.status, seen.left, seen.unroutable, seen.queries) == (130, [], 0, []), seen.errors
    assert "Traceback" not in seen.errors
    assert not (tmp_path / "run").exists()


def test_the_watch_notices_what_it_looks_for():
    script = "import socket, time\nkept = socket.create_server(('', 0))\ntime.sleep(2)\n"
    seen = watched.watch(
        [breaking.RAYTRAIN[0], "-c", script + "socket.getaddrinfo('nowhere.invalid', 1)"]
    )
    assert [address for _, address, _ in seen.listeners] == ["0.0.0.0"]
    assert any("nowhere" in query for query in seen.queries)
