"""Asking about a cluster's nodes: which may come, and which paths they see. Ray must be running."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from raytrain.distributed.cluster import PRIVATE_LABEL
from raytrain.errors import RaytrainError
from raytrain.io.paths import StoragePath, storage_errors

T = TypeVar("T")
NodeType = tuple[dict[str, float], int]  # A node's resources, and the most such nodes.

HEAD_RESOURCE = "node:__internal_head__"  # Ray gives the head node one of these.

_AUTOSCALER_CONFIG = "~/ray_bootstrap_config.yaml"  # Where `ray up` puts it on the head.
_NETWORK_FILESYSTEMS = ("nfs", "lustre", "ceph", "cifs", "smb", "gpfs", "beegfs", "weka", "fuse.")
_ANSWER_SECONDS = 120
_REMEDY = "use an s3:// address, or a folder that every node mounts at the same path"


def on_node(node_id: str | None = None) -> dict[str, str]:
    """Return the label selector that puts a task or an actor on a node: by default, this one."""
    import ray

    return {"ray.io/node-id": node_id or ray.get_runtime_context().get_node_id()}


def node_types() -> list[NodeType]:
    """List the kinds of node that the autoscaler of `ray up` may run, with the head first.

    Without such an autoscaler the list is empty.
    """
    import ray

    return _node_types(ray.get_runtime_context().get_session_name())


@cache
def _node_types(session: str) -> list[NodeType]:
    import ray

    def read_config() -> Any:
        import yaml

        file = Path(_AUTOSCALER_CONFIG).expanduser()
        return yaml.safe_load(file.read_text()) if file.is_file() else None

    alive = [node for node in ray.nodes() if node["Alive"]]
    head = next(node for node in alive if HEAD_RESOURCE in node["Resources"])
    if PRIVATE_LABEL in head["Labels"]:  # The file would be that of another Ray on this machine.
        return []
    is_here = head["NodeID"] == ray.get_runtime_context().get_node_id()
    config = read_config() if is_here else _call_on(head, read_config)
    if not config:
        return []
    types = [(head["Resources"], 1)]
    for node_type in config["available_node_types"].values():
        most = min(node_type.get("max_workers", config["max_workers"]), config["max_workers"])
        if most:
            types.append((node_type["resources"], most))
    return types


def require_shared(*paths: StoragePath) -> None:
    """Refuse local paths that another node of the cluster doesn't see, or won't."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    for path in paths:
        if not path.is_local:
            continue
        if others:
            _require_visible(path, others)
            continue
        more_will_come = node_types()[1:] or "CPU" not in ray.cluster_resources()
        if more_will_come and not _is_on_network_filesystem(path):
            raise RaytrainError(
                f"{path} will not be visible on the nodes that the cluster starts; {_REMEDY}"
            )


def _require_visible(path: StoragePath, nodes: list[dict[str, Any]]) -> None:
    with storage_errors(f"write beside {path}"), _probe_file(Path(path.path)) as file:
        size = file.stat().st_size
        for node in nodes:
            if not _call_on(node, lambda: file.exists() and file.stat().st_size == size):
                address = node["NodeManagerAddress"]
                raise RaytrainError(
                    f"{path} is not visible on the cluster's node {address}; {_REMEDY}"
                )


@contextmanager
def _probe_file(path: Path) -> Iterator[Path]:
    """Yield a file at, in or beside `path`, for other nodes to look for."""
    files = [path] if path.is_file() else filter(Path.is_file, path.rglob("*"))
    if existing := next(iter(files), None):
        yield existing
        return
    folder = next(folder for folder in (path, *path.parents) if folder.is_dir())
    marker = folder / f".raytrain-{secrets.token_hex(8)}"
    marker.touch()
    try:
        yield marker
    finally:
        marker.unlink()


def _is_on_network_filesystem(path: StoragePath) -> bool:
    import psutil

    # Of two mounts at one point, the later hides the earlier.
    mounts = reversed(psutil.disk_partitions(all=True))
    above = [mount for mount in mounts if Path(path.path).is_relative_to(mount.mountpoint)]
    nearest = max(above, key=lambda mount: len(mount.mountpoint))
    return bool(nearest.fstype.startswith(_NETWORK_FILESYSTEMS))


def _call_on(node: dict[str, Any], function: Callable[[], T]) -> T:
    import ray
    from ray.exceptions import RayError

    task = ray.remote(function).options(num_cpus=0, label_selector=on_node(node["NodeID"]))
    try:
        result: T = ray.get(task.remote(), timeout=_ANSWER_SECONDS)
    except RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise RaytrainError(
            f"the cluster's node {node['NodeManagerAddress']} did not answer: {cause}"
        ) from None
    return result
