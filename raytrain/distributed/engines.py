"""Starting the engine that runs a command's stages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from raytrain.distributed import cluster
from raytrain.distributed.nodes import require_shared
from raytrain.distributed.stages import Engine
from raytrain.io.paths import StoragePath


@contextmanager
def ray_engine(
    command: str, address: str | None, inputs: Sequence[StoragePath], *outputs: StoragePath
) -> Iterator[Engine]:
    """Connect to Ray, check that its nodes see the paths, and yield an engine on Ray Data."""
    # One input stands in for the others in its folder.
    by_folder = {place.parent: place for place in inputs if place.is_local and place.exists()}
    with cluster.connect(address):
        from raytrain.distributed.ray_data import RayEngine

        require_shared(*outputs, *by_folder.values())
        yield RayEngine(command)
