"""What the failure tests share: a small job, ways to interrupt it, and a check of its result."""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs

import raytrain
from raytrain import synthetic
from raytrain.io.paths import StoragePath
from tests.support import ROOT

MODELS = ["aae-rs", "rb-jtf"]
RAYTRAIN = [sys.executable, "-m", "raytrain"]
PREPARATION = {"buckets": 6, "vocabulary": 500}
SETTINGS = {"epochs": 20, "patience": None}
PAIRS = synthetic.reviews(2_000).select(["user", "item"])
DEADLINE = 300  # Seconds. Only so that a hang ends.


def prepare_data(out, **changes):
    books = synthetic.reviews(3_000, domain="books")
    raytrain.prepare(synthetic.reviews(6_000), out, auxiliary=books, **PREPARATION | changes)
    return out


def unpack_format_1(folder):
    """Put a `data` and a `sweep` of format 1 into `folder`."""
    shutil.unpack_archive(ROOT / "tests" / "stored" / "format-1.tar.xz", folder, filter="data")
    return folder


def flip_last_bit(content):
    return content[:-1] + bytes([content[-1] ^ 1])


def train(model, data, out, **changes):
    arguments = {"settings": SETTINGS, "checkpoint_seconds": 0} | changes
    return raytrain.train(model, data, out, **arguments)


def train_arguments(model, data, out, *more):
    """The same job as `train`, for the command line."""
    settings = [f"--set={key}={value}" for key, value in SETTINGS.items()]
    return ["train", model, str(data), f"--out={out}", *settings, "--checkpoint-seconds=0", *more]


@contextmanager
def moto_bucket(name):
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        fs.S3FileSystem(
            endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True
        ).create_dir(name)
        yield StoragePath(f"s3://{name}")
    server.stop()


@contextmanager
def small_disk(path):
    """Mounts one at `path`. Yields a function that leaves it so many free bytes."""
    path.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs")

    def leave(free):
        size = shutil.disk_usage(path).used + free
        subprocess.run(["mount", "-o", f"remount,size={size}", path], check=True)

    try:
        yield leave
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def start(*command):
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def wait_until(condition, command=None, pause=0.01):
    """Returns the condition's first true value. `command` has to keep running until then."""
    deadline = time.monotonic() + DEADLINE
    while not (value := condition()):
        assert command is None or command.poll() is None, (
            f"it ended too soon: {command.communicate()[0]}"
        )
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return value


def checkpoints(run):
    """Whether each checkpoint of an unfinished run is complete, by its folder, oldest first."""
    while True:
        with suppress(FileNotFoundError):  # An old one was removed under our eyes.
            files = StoragePath.of(f"{run}.partial").files()
            folders = {file.parent for file in files if file.parent.name.startswith("epoch-")}
            return {folder: folder / "index.json" in files for folder in sorted(folders, key=str)}


def complete(run):
    return [place for place, whole in checkpoints(run).items() if whole]


def resuming(run, back=1):
    """What a command says if it resumes from the newest complete checkpoint, or an older one."""
    return f"Resuming after epoch {int(complete(run)[-back].name.removeprefix('epoch-'))}\n"


def train_workers(ancestor):
    """The workers of Ray Train among the descendants of a process that the test has started."""
    found = []
    for process in psutil.Process(ancestor).children(recursive=True):
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith("ray::RayTrainWorker"):
                found.append(process)
    return found


def freeze_inside_a_checkpoint(run, command, writers):
    """Suspend and return `writers()` when two checkpoints are complete and a third is begun."""

    def inside():
        return list(checkpoints(run).values())[-3:] == [True, True, False]

    def caught():
        if not inside():
            return False
        for process in processes:
            process.suspend()
        time.sleep(0.2)  # For a write that was under way.
        if inside():
            return True
        thaw(processes)
        return False

    wait_until(lambda: checkpoints(run), command)
    processes = writers()
    wait_until(caught, command, pause=0.001)
    return processes


def thaw(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def assert_same_model(run, undisturbed):
    found, wanted = (raytrain.predict(each, PAIRS)["prediction"] for each in (run, undisturbed))
    np.testing.assert_allclose(found, wanted, atol=0.001, rtol=0)
    # The epochs after the best one leave no trace in the predictions.
    found, wanted = (
        (StoragePath.of(each) / "history.parquet").read_parquet()["valid_rmse"]
        for each in (run, undisturbed)
    )
    np.testing.assert_allclose(found, wanted, atol=0.001, rtol=0)
    assert not StoragePath.of(f"{run}.partial").files()
