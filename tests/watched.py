"""Runs a command as a new user would, in namespaces with loopback alone, and says what it did."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

_UNSHARE = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
_DEADLINE = 300  # Seconds. Only so that a hang ends.


def possible():
    try:
        probe = [*_UNSHARE, "ip", "link", "set", "lo", "up"]
        return subprocess.run(probe, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def watch(command, *, send=None, when=None):
    """Once a process whose command line has `when` in it has appeared, the signal `send` is sent.

    SIGINT goes to the whole process group, as from a terminal. Any other goes to the command
    alone, as from `kill`.
    """
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "GLOO_", "NCCL_", "TUNE_"))
    }
    with tempfile.TemporaryDirectory() as home:
        order = json.dumps([list(map(str, command)), send, when])
        report = subprocess.check_output(
            [*_UNSHARE, sys.executable, __file__, order], env=environment | {"HOME": home}
        )
        return SimpleNamespace(
            **json.loads(report), home=sorted(path.name for path in Path(home).iterdir())
        )


def _running():
    found = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                found[process.pid] = " ".join(process.cmdline()).strip()
    return found


def _unroutable():
    """How often anything was addressed to somewhere other than loopback."""
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(counts[names.index("OutNoRoutes")])


def _main(command, send, when):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.NamedTemporaryFile("w") as resolver:
        print("nameserver 127.0.0.1", file=resolver, flush=True)
        Path(resolver.name).chmod(0o644)
        subprocess.run(["mount", "--bind", resolver.name, "/etc/resolv.conf"], check=True)
    # A shell's background jobs hand SIGINT down as ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    listeners = set()
    queries = []
    deadline = time.monotonic() + _DEADLINE
    with socket.socket(type=socket.SOCK_DGRAM) as dns, tempfile.TemporaryFile("w+") as errors:
        dns.bind(("127.0.0.1", 53))
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=errors, start_new_session=True
        )
        while process.poll() is None and time.monotonic() < deadline:
            if select.select([dns], [], [], 0.2)[0]:
                query, asker = dns.recvfrom(4096)
                queries.append(repr(query[12:]))
                dns.sendto(query[:2] + b"\x81\x83" + query[4:], asker)  # No such name.
            running = _running()
            for found in psutil.net_connections():
                if found.status == psutil.CONN_LISTEN and found.pid in running:
                    listeners.add((running[found.pid].partition(" ")[0], *found.laddr))
            if send and any(when in line for pid, line in running.items() if pid != process.pid):
                (os.killpg if send == signal.SIGINT else os.kill)(process.pid, send)
                send = None
        settled = time.monotonic() + 5
        while _running() and time.monotonic() < settled:
            time.sleep(0.1)
        errors.seek(0)
        return {
            "status": process.returncode,
            "errors": errors.read(),
            "unroutable": _unroutable(),
            "queries": queries,
            "listeners": sorted(listeners),
            "left": list(_running().values()),
        }


if __name__ == "__main__":
    print(json.dumps(_main(*json.loads(sys.argv[1]))))
