"""The files through which the stages hand rows to each other.

A *piece* is a stretch of the input. Its text is tokenised once and stays with it. A *bucket* is a
set of users. Rows are shuffled between the two through files, because Ray Data's own shuffles
would add seconds to every stage.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.io.paths import StoragePath
from raytrain.text.ragged import Array, offsets_from_sizes

TRAIN, VALID, TEST = range(3)
SPLITS = ("train", "valid", "test")
TARGET, AUXILIARY = range(2)
PAIR = ("user_key", "item_key")
REDUCE_FROM_ROWS = 1_000_000


def is_shared_user() -> pl.Expr:
    """Return whether each row's user has reviews in both domains."""
    return pl.min("domain").over("user_key") != pl.max("domain").over("user_key")


def read_arrow(place: StoragePath) -> pa.Table:
    """Read an Arrow IPC file."""
    with place.open() as file:
        return pa.ipc.open_file(file).read_all()


@dataclass(frozen=True)
class StageStore:
    """A temporary folder with a subfolder for each stage, and a file for each of its tasks."""

    folder: StoragePath
    buckets: int
    pieces: tuple[str, ...] = ()
    """The pieces' names in the input's order, known once it has been read."""

    def save(self, stage: str, name: int | str, table: pa.Table) -> None:
        """Store a table for a later stage."""
        self._file(stage, name).write_arrow(table)

    def load(self, stage: str, name: int | str) -> pa.Table:
        """Return all the rows that were saved or sent under `name`."""
        return read_arrow(self._file(stage, name))

    def frame(self, stage: str, name: int | str, *columns: str) -> pl.DataFrame:
        """Return the same as `load` for Polars, with only `columns` if any are named."""
        table = self.load(stage, name)
        return pl.DataFrame(table.select(columns) if columns else table)

    def send(
        self, stage: str, sender: int | str, table: pa.Table, receivers: Array, count: int
    ) -> None:
        """Send each row to one of `count` receivers: the map side of a shuffle.

        It writes one file with a batch for each receiver, so there are only as many files as
        there are senders.
        """
        is_sorted = (receivers[:-1] <= receivers[1:]).all()
        if not is_sorted:
            table = table.take(np.argsort(receivers, kind="stable"))
        columns = [column.combine_chunks() for column in table.columns]
        batch = pa.record_batch(columns, schema=table.schema)
        offsets = offsets_from_sizes(np.bincount(receivers.astype(np.intp), minlength=count))
        with (
            self._file(stage, sender).create() as file,
            pa.ipc.new_file(file, table.schema) as writer,
        ):
            for receiver in range(count):
                writer.write_batch(batch[offsets[receiver] : offsets[receiver + 1]])

    def receive(self, stage: str, senders: Sequence[int | str], receiver: int) -> pa.Table:
        """Return the rows that were sent to `receiver`: the reduce side of a shuffle.

        A further column, `sender`, has the index in `senders` of each row's origin.
        """
        batches = []
        for sender in senders:
            with self._file(stage, sender).open() as file:
                batches.append(pa.ipc.open_file(file).get_batch(receiver))
        lengths = [len(batch) for batch in batches]
        origins = np.repeat(np.arange(len(senders), dtype=np.int32), lengths)
        rows = pa.Table.from_batches(batches).combine_chunks()
        return rows.append_column("sender", pa.array(origins))

    def discard(self, *stages: str) -> None:
        """Delete the files of stages that are no longer needed."""
        for stage in stages:
            (self.folder / stage).remove()

    def _file(self, stage: str, name: int | str) -> StoragePath:
        return self.folder / stage / f"{name}.arrow"


class StreamingReducer:
    """Reduces tables as they arrive, so that the driver holds little more than the result.

    `reduce` must give the same result when some of its input has been reduced already.
    """

    def __init__(
        self, reduce: Callable[[pl.DataFrame], pl.DataFrame], slack_rows: int | None = None
    ) -> None:
        self._reduce = reduce
        self._slack_rows = REDUCE_FROM_ROWS if slack_rows is None else slack_rows
        self._parts: list[pl.DataFrame] = []

    def add(self, part: pl.DataFrame) -> None:
        """Add a table, and reduce if the tables that wait have grown large."""
        self._parts.append(part)
        waiting_rows = sum(map(len, self._parts))
        if waiting_rows > 2 * len(self._parts[0]) + self._slack_rows:
            self._parts = [self.result().select(part.columns)]

    def over(self, parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """Add all of `parts`, and return the result."""
        for part in parts:
            self.add(part)
        return self.result()

    def result(self) -> pl.DataFrame:
        """Return the reduction of all that was added."""
        return self._reduce(pl.concat(self._parts))
