"""The files through which the stages hand rows to each other.

A *piece* is a stretch of the input. Its text is tokenised once and stays with it. A *bucket* is a set of users.
Ray Data's own shuffles would add seconds to every stage.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.storage import Place
from raytrain.text.ragged import Array, offsets_of

TRAIN, VALID, TEST = range(3)
SPLITS = ("train", "valid", "test")
FOLD_ROWS = 1_000_000


def write_arrow(place: Place, table: pa.Table) -> None:
    with place.create() as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


def read_arrow(place: Place) -> pa.Table:
    with place.open() as file:
        return pa.ipc.open_file(file).read_all()


@dataclass(frozen=True)
class Work:
    folder: Place
    buckets: int
    pieces: tuple[str, ...] = ()  # Their names in the input's order, known once it has been read.

    def save(self, stage: str, name: int | str, table: pa.Table) -> None:
        write_arrow(self._file(stage, name), table)

    def load(self, stage: str, name: int | str) -> pa.Table:
        return read_arrow(self._file(stage, name))

    def frame(self, stage: str, name: int | str, *columns: str) -> pl.DataFrame:
        table = self.load(stage, name)
        return pl.DataFrame(table.select(columns) if columns else table)

    def send(
        self, stage: str, sender: int | str, table: pa.Table, receivers: Array, count: int
    ) -> None:
        """Write one file with a batch for each of `count` receivers: files grow with senders, not with pairs."""
        ordered = (
            table
            if (receivers[:-1] <= receivers[1:]).all()
            else table.take(np.argsort(receivers, kind="stable"))
        )
        batch = pa.record_batch(
            [column.combine_chunks() for column in ordered.columns], schema=table.schema
        )
        offsets = offsets_of(np.bincount(receivers.astype(np.intp), minlength=count))
        with (
            self._file(stage, sender).create() as file,
            pa.ipc.new_file(file, table.schema) as writer,
        ):
            for receiver in range(count):
                writer.write_batch(batch[offsets[receiver] : offsets[receiver + 1]])

    def receive(self, stage: str, senders: Sequence[int | str], receiver: int) -> pa.Table:
        """What each sender wrote for this receiver, with the `sender`'s position in a further column."""
        batches = []
        for sender in senders:
            with self._file(stage, sender).open() as file:
                batches.append(pa.ipc.open_file(file).get_batch(receiver))
        origins = np.repeat(
            np.arange(len(senders), dtype=np.int32), [len(batch) for batch in batches]
        )
        return (
            pa.Table.from_batches(batches)
            .combine_chunks()
            .append_column("sender", pa.array(origins))
        )

    def discard(self, *stages: str) -> None:
        for stage in stages:
            (self.folder / stage).remove()

    def _file(self, stage: str, name: int | str) -> Place:
        return self.folder / stage / f"{name}.arrow"


class Fold:
    """Reduces tables as they arrive, so that the driver holds little more than the result."""

    def __init__(self, reduce: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        self._reduce = reduce
        self._parts: list[pl.DataFrame] = []

    def add(self, part: pl.DataFrame) -> None:
        self._parts.append(part)
        if sum(map(len, self._parts)) > 2 * len(self._parts[0]) + FOLD_ROWS:
            self._parts = [self.result().select(part.columns)]

    def over(self, parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
        for part in parts:
            self.add(part)
        return self.result()

    def result(self) -> pl.DataFrame:
        return self._reduce(pl.concat(self._parts))
