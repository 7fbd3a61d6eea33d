"""Curves for TensorBoard."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from raytrain.io.paths import StoragePath


def write_curves(folder: StoragePath, history: Sequence[Mapping[str, float]]) -> None:
    """Write an event file with a step for each epoch's metrics.

    SummaryWriter would start a thread and a queue for each of a sweep's thousands of trials.
    """
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event

    with tempfile.TemporaryDirectory() as scratch:
        writer = EventsWriter(f"{scratch}/events")
        for epoch, metrics in enumerate(history, 1):
            values = [
                {"tag": name, "simple_value": value}
                for name, value in metrics.items()
                if name != "epoch"
            ]
            writer.write_event(Event(wall_time=time.time(), step=epoch, summary={"value": values}))
        writer.close()
        written = next(Path(scratch).iterdir())
        (folder / "events.out.tfevents.0").write_bytes(written.read_bytes())
