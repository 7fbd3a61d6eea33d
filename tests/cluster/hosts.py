"""Hosts with their own address, SSH server, processes and folders, and an S3 server for all."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig
import venv
from contextlib import suppress
from pathlib import Path

import psutil
from pyarrow import fs

from tests import breaking

GATEWAY, STORAGE = "10.77.0.1", "10.77.0.2"
ADDRESSES = {"head": "10.77.0.11", "worker1": "10.77.0.12", "worker2": "10.77.0.13"}
HOME = "/mnt/home"
S3_VARIABLES = {
    "AWS_ENDPOINT_URL": f"http://{STORAGE}:8333",
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "not-a-secret",
}
_HOST_VARIABLES = {
    "HOME": HOME,
    "PATH": "/usr/bin:/bin:/usr/sbin",
    "TMPDIR": "/mnt/tmp",
    "RAY_TMPDIR": "/mnt/tmp",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_OVERRIDE_RESOURCES": '{"CPU":1}',  # So that each worker of a run is on another host.
    "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(500 << 20),
    "PIP_NO_INDEX": "1",
    "PIP_CONFIG_FILE": os.devnull,
}
_BOOT = """
hostname {name}
mount --bind {root} /mnt
for file in hosts passwd; do mount --bind /mnt/$file /etc/$file; done
mount -t tmpfs tmpfs /dev/shm
mkdir -p /run/sshd
ip link set lo up
until ip address add {address}/24 dev eth0 2>/dev/null; do sleep 0.1; done
ip link set eth0 up
{sshd} -D -e -f /mnt/sshd_config &
wait
"""
_SSHD = """
HostKey /mnt/key
AuthorizedKeysFile /mnt/key.pub
ListenAddress {address}
PasswordAuthentication no
StrictModes no
PidFile none
SetEnv {variables}
"""


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


def make_network():
    """A bridge with no route beyond it."""
    assert list(psutil.net_if_addrs()) == ["lo"], "run these tests with `make test-cluster`"
    ip("link add hosts type bridge")
    ip(f"address add {GATEWAY}/24 dev hosts")
    ip("link set hosts up")


def listening(address, port):
    with suppress(OSError), socket.create_connection((address, port), timeout=1):
        return True
    return False


class Host:
    """Its private disk is mounted at /mnt. It starts with raytrain's dependencies, but not it."""

    def __init__(self, name, root, key):
        self.name, self.address, self.root, self.key = name, ADDRESSES[name], root, key
        (root / "tmp").mkdir(parents=True)
        self._install_dependencies(root / "home" / "raytrain-env")
        (root / "home" / "ray_bootstrap_config.yaml").write_text(
            "{}"
        )  # Or Ray would ask a cloud where it runs.
        (root / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in ADDRESSES.items())
        )
        (root / "passwd").write_text(
            f"root:x:0:0::{HOME}:/bin/bash\nsshd:x:100:65534::/run/sshd:/bin/false\n"
        )
        shutil.copy(key, root / "key")
        shutil.copy(f"{key}.pub", root / "key.pub")
        variables = _HOST_VARIABLES | {
            "PIP_FIND_LINKS": f"{os.environ['RAYTRAIN_CLUSTER_TOOLS']}/wheels"
        }
        settings = " ".join(json.dumps(f"{name}={value}") for name, value in variables.items())
        (root / "sshd_config").write_text(_SSHD.format(address=self.address, variables=settings))
        self.boot()

    @staticmethod
    def _install_dependencies(folder):
        venv.create(folder, symlinks=True)
        packages = folder / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"
        (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        for name in ("pip", "ray"):
            script = Path(sys.executable).with_name(name).read_text().partition("\n")[2]
            (folder / "bin" / name).write_text(f"#!{HOME}/raytrain-env/bin/python\n{script}")
            (folder / "bin" / name).chmod(0o755)

    def boot(self):
        script = _BOOT.format(
            name=self.name, root=self.root, address=self.address, sshd=shutil.which("sshd")
        )
        unshare = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        with (self.root / "sshd.log").open("a") as log:
            self.process = subprocess.Popen(
                [*unshare, "bash", "-ec", script], stdout=log, stderr=log
            )
        self.init = breaking.wait_until(psutil.Process(self.process.pid).children, self.process)[0]
        ip(f"link add {self.name} type veth peer name eth0 netns {self.init.pid}")
        ip(f"link set {self.name} master hosts up")
        ip("neighbour flush all")
        breaking.wait_until(lambda: listening(self.address, 22), self.process, pause=0.1)

    def power_off(self):
        """The cable goes first, so that no peer is told that its connections have ended."""
        if self.process.poll() is None:
            ip(f"link delete {self.name}")
            self.init.kill()
            self.process.wait()

    def start(self, *command, variables=S3_VARIABLES):
        line = shlex.join(
            ["env", *(f"{name}={value}" for name, value in variables.items()), *command]
        )
        options = [
            "-F/dev/null",
            "-oStrictHostKeyChecking=no",
            "-oUserKnownHostsFile=/dev/null",
            "-oLogLevel=ERROR",
        ]
        return breaking.start(
            "ssh", *options, "-i", self.key, self.address, f"PATH=~/raytrain-env/bin:$PATH {line}"
        )

    def run(self, *command, status=0, **options):
        return finish(self.start(*command, **options), status)

    def processes(self, text):
        found = []
        for process in self.init.children(recursive=True):
            with suppress(psutil.Error):
                if text in " ".join(process.cmdline()):
                    found.append(process)
        return found


def finish(command, status=0):
    """The output of a command that ends with `status` and without a traceback."""
    output = command.communicate(timeout=breaking.DEADLINE)[0]
    assert command.returncode == status, output
    assert "Traceback" not in output, output
    return output


class Storage:
    """SeaweedFS. It checks credentials, which no host has unless a command brings them."""

    def __init__(self, folder):
        self.reachable(True)
        keys = {
            "accessKey": S3_VARIABLES["AWS_ACCESS_KEY_ID"],
            "secretKey": S3_VARIABLES["AWS_SECRET_ACCESS_KEY"],
        }
        identity = {
            "name": "tester",
            "credentials": [keys],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = (
            "-ip=127.0.0.1 -ip.bind=0.0.0.0 -dir=. -s3 -s3.config=s3.json "
            "-master.volumeSizeLimitMB=100 -volume.max=50"
        )
        with (folder / "log").open("w") as log:
            command = [
                "weed",
                "server",
                *options.split(),
                "-master.telemetry=false",
                "-volume.minFreeSpace=0",
            ]
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        breaking.wait_until(self._make_bucket, self.process, pause=1)

    @staticmethod
    def _make_bucket():
        with suppress(OSError):
            s3 = fs.S3FileSystem(
                endpoint_override=S3_VARIABLES["AWS_ENDPOINT_URL"],
                region="us-east-1",
                allow_bucket_creation=True,
            )
            s3.create_dir("bucket/ready")
            return True
        return False

    @staticmethod
    def reachable(reachable):
        """During an outage, the server's address is gone from the network."""
        ip(f"address {'add' if reachable else 'delete'} {STORAGE}/24 dev hosts")
