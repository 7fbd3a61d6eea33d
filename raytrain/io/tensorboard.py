"""Curves for TensorBoard."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from raytrain.io.paths import StoragePath


def write_curves(folder: StoragePath, epochs: Sequence[Mapping[str, float]]) -> None:
    """All at once: SummaryWriter would start a thread and a queue for each of a sweep's thousands of trials."""
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event

    with tempfile.TemporaryDirectory() as scratch:
        writer = EventsWriter(f"{scratch}/events")
        for number, measured in enumerate(epochs, 1):
            values = [
                {"tag": name, "simple_value": value}
                for name, value in measured.items()
                if name != "epoch"
            ]
            writer.write_event(Event(wall_time=time.time(), step=number, summary={"value": values}))
        writer.close()
        (folder / "events.out.tfevents.0").write_bytes(next(Path(scratch).iterdir()).read_bytes())
