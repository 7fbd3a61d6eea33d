"""Getting a Ray to run on: the user's cluster, or a private one that talks to nobody."""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from raytrain.errors import RaytrainError
from raytrain.storage import Place

_QUIET = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",  # Ray Train's default adds 2 s to every start and end.
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: listen on loopback, and look up no route.
    "RAY_AUTH_MODE": "token",
}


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

        if ray.is_initialized():
            yield
            return
        try:
            if private:
                _start_private(cpus)
            else:
                _join(str(address))
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


def _start_private(cpus: int | None) -> None:
    import ray
    from ray._private import node, ray_constants

    # The dashboard's process asks cloud metadata services where it runs, and no setting stops that. One node needs
    # neither it nor the autoscaler, and starts sooner without them. The constant covers a `ray` imported earlier.
    with (
        patch.object(node.Node, "start_api_server", lambda self, **_: setattr(self, "_webui_url", "")),
        patch.object(node.Node, "start_monitor"),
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
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError, RayError) as error:
        raise RaytrainError(f"cannot join the Ray cluster at {address}: {error}") from None


def require_shared(*places: Place) -> None:
    """Refuse local paths that another node of the cluster doesn't see. Call it inside `connect`."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    for place in places:
        if not place.is_local:
            continue
        with _evidence(place) as (path, size):
            blind = [node["NodeManagerAddress"] for node in others if _size_on(node, path) != size]
        if blind:
            raise RaytrainError(
                f"{place} is not visible on the cluster's node {blind[0]}; "
                "use an s3:// address, or a folder that every node mounts at the same path"
            )


@contextmanager
def _evidence(place: Place) -> Iterator[tuple[str, int]]:
    """A file and its size, by which another node can tell that it sees the same storage."""
    path = Path(place.path)
    with suppress(StopIteration):
        found = path if path.is_file() else next(file for file in path.rglob("*") if file.is_file())
        yield str(found), found.stat().st_size
        return
    marker = next(folder for folder in (path, *path.parents) if folder.is_dir()) / f".raytrain-{secrets.token_hex(8)}"
    marker.touch()
    try:
        yield str(marker), 0
    finally:
        marker.unlink()


def _size_on(node: dict[str, Any], path: str) -> int | None:
    import ray

    def size() -> int | None:
        return Path(path).stat().st_size if Path(path).exists() else None

    task = ray.remote(size).options(num_cpus=0, label_selector={"ray.io/node-id": node["NodeID"]})
    found: int | None = ray.get(task.remote())
    return found
