"""Getting a Ray to run on: the user's cluster, or a private one that talks to nobody."""

import logging
import os
import secrets
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

from raytrain.errors import COMMAND_LINE, RaytrainError
from raytrain.io.paths import StoragePath, explained

T = TypeVar("T")
_QUIET = {
    # Ray Train's default adds 2 s to every start and end. Checking still more often takes time from the workers.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.4",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: listen on loopback, and look up no route.
    "RAY_AUTH_MODE": "token",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # One process fewer to start; nobody preempts this machine.
    "RAY_AUTH_TOKEN": secrets.token_hex(
        32
    ),  # Otherwise Ray leaves a token in the user's home, and says so.
}
_FOR_WORKERS = (
    *_QUIET,
    COMMAND_LINE,
    *("AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
)
_NETWORK_FILESYSTEMS = ("nfs", "lustre", "ceph", "cifs", "smb", "gpfs", "beegfs", "weka", "fuse.")
_ANSWER_SECONDS = 120


def named(address: str | None) -> bool:
    """Whether the user has chosen a cluster, or started Ray already."""
    return bool(address or os.environ.get("RAY_ADDRESS")) or _running()


def _running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def connect(address: str | None = None, *, cpus: int | None = None) -> Iterator[None]:
    """Have Ray running inside the block. A Ray that was running before is left alone."""
    address = address or os.environ.get("RAY_ADDRESS")
    private = not _running() and address in (None, "", "local")
    with patch.dict(os.environ, {**_QUIET, **os.environ, **(_PRIVATE if private else {})}):
        import ray
        from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader

        if ray.is_initialized():
            yield
            return
        # Ray remembers the token of the last cluster that this process used.
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            with _own_sigterm_handler():
                if private:
                    _start_private(cpus)
                else:
                    _join(str(address))
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


@contextmanager
def _own_sigterm_handler() -> Iterator[None]:
    """Keep the program's handler, if it has one. `ray.init` sets its own in Python, and one in C++ that aborts."""
    handler = signal.getsignal(signal.SIGTERM)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    with patch("ray._private.utils.set_sigterm_handler"):
        yield
    signal.signal(signal.SIGTERM, handler)


def _start_private(cpus: int | None) -> None:
    import ray
    from ray._private import node, ray_constants

    # The dashboard's process asks cloud metadata services where it runs, and no setting stops that. One node needs
    # neither it, the autoscaler nor the relay of logs, and starts sooner without them. The constant covers a `ray`
    # imported earlier.
    with (
        patch.object(
            node.Node, "start_api_server", lambda self, **_: setattr(self, "_webui_url", "")
        ),
        patch.object(node.Node, "start_monitor"),
        patch.object(node.Node, "start_log_monitor"),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        ray.init(
            address="local",
            num_cpus=cpus,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


def _join(address: str) -> None:
    import ray
    from ray.exceptions import RayError

    if address.startswith(("http://", "https://", "ray://")):
        raise RaytrainError(
            f"{address} is a dashboard or Ray Client address; send the command to the cluster with "
            "`ray job submit -- raytrain ...`, or run it on one of its nodes with --address auto"
        )
    variables = {name: os.environ[name] for name in _FOR_WORKERS if name in os.environ}
    try:
        with patch.dict(
            os.environ, RAY_OVERRIDE_JOB_RUNTIME_ENV="1"
        ):  # A submitted job may set the same variables.
            ray.init(
                address,
                runtime_env={"env_vars": variables},
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
    except (ConnectionError, ValueError, RuntimeError, RayError) as error:
        raise RaytrainError(f"cannot join the Ray cluster at {address}: {error}") from None


def node_types() -> list[tuple[dict[str, float], int]]:
    """The resources of each kind of node that the autoscaler of `ray up` may run, and the most of that kind.

    The head is first. Without such an autoscaler the list is empty. Call it inside `connect`.
    """
    import ray

    return _node_types(ray.get_runtime_context().get_session_name())


@cache
def _node_types(session: str) -> list[tuple[dict[str, float], int]]:
    import ray

    def read() -> Any:
        """Ray publishes the autoscaler's settings nowhere, but its command line names their file."""
        import psutil
        import yaml

        for process in psutil.process_iter(["cmdline"]):
            options = dict(
                word.split("=", 1) for word in process.info["cmdline"] or () if "=" in word
            )
            if "--autoscaling-config" in options and session in options.get("--logs-dir", ""):
                return yaml.safe_load(
                    Path(options["--autoscaling-config"]).expanduser().read_text()
                )
        return None

    head = next(
        node
        for node in ray.nodes()
        if node["Alive"] and "node:__internal_head__" in node["Resources"]
    )
    config = (
        read()
        if head["NodeID"] == ray.get_runtime_context().get_node_id()
        else _call_on(head, read)
    )
    if not config:
        return []
    most = config["max_workers"]
    kinds = [
        (kind["resources"], min(kind.get("max_workers", most), most))
        for kind in config["available_node_types"].values()
    ]
    return [(head["Resources"], 1), *(kind for kind in kinds if kind[1])]


def require_shared(*places: StoragePath) -> None:
    """Refuse local paths that another node of the cluster doesn't see. Call it inside `connect`."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    remedy = "use an s3:// address, or a folder that every node mounts at the same path"
    for place in places:
        if not place.is_local:
            continue
        if others:
            with explained(f"write beside {place}"), _evidence(place) as (path, size):
                for node in others:
                    if _size_on(node, path) != size:
                        address = node["NodeManagerAddress"]
                        raise RaytrainError(
                            f"{place} is not visible on the cluster's node {address}; {remedy}"
                        )
        elif (
            node_types()[1:] or "CPU" not in ray.cluster_resources()
        ) and not _on_network_filesystem(place):
            raise RaytrainError(
                f"{place} will not be visible on the nodes that the cluster starts; {remedy}"
            )


def _on_network_filesystem(place: StoragePath) -> bool:
    import psutil

    mounts = [
        mount
        for mount in psutil.disk_partitions(all=True)
        if Path(place.path).is_relative_to(mount.mountpoint)
    ]
    return bool(
        max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype.startswith(
            _NETWORK_FILESYSTEMS
        )
    )


@contextmanager
def _evidence(place: StoragePath) -> Iterator[tuple[str, int]]:
    """A file and its size, by which another node can tell that it sees the same storage."""
    path = Path(place.path)
    with suppress(StopIteration):
        found = path if path.is_file() else next(file for file in path.rglob("*") if file.is_file())
        yield str(found), found.stat().st_size
        return
    marker = (
        next(folder for folder in (path, *path.parents) if folder.is_dir())
        / f".raytrain-{secrets.token_hex(8)}"
    )
    marker.touch()
    try:
        yield str(marker), 0
    finally:
        marker.unlink()


def _size_on(node: dict[str, Any], path: str) -> int | None:
    return _call_on(node, lambda: Path(path).stat().st_size if Path(path).exists() else None)


def _call_on(node: dict[str, Any], function: Callable[[], T]) -> T:
    import ray
    from ray.exceptions import RayError

    task = ray.remote(function).options(
        num_cpus=0, label_selector={"ray.io/node-id": node["NodeID"]}
    )
    try:
        result: T = ray.get(task.remote(), timeout=_ANSWER_SECONDS)
    except RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise RaytrainError(
            f"the cluster's node {node['NodeManagerAddress']} did not answer: {cause}"
        ) from None
    return result
