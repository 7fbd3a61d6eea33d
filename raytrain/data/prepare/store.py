"""The files in which each stage leaves its rows and its result, so that `prepare` can resume."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import polars as pl
import pyarrow as pa
from isal.isal_zlib import crc32
from pydantic import ConfigDict, TypeAdapter

from raytrain.errors import DamagedError
from raytrain.io.paths import StoragePath

Result = TypeVar("Result")

_RESULTS = "finished"
_CHECKSUM_BYTES = 4


class DamagedStageError(DamagedError):
    """A file of an earlier stage is missing, or is no longer what was written."""


@dataclass(frozen=True)
class StageStore:
    """A folder with a subfolder for each kind of table, and in that a file for each block.

    Each file ends with a checksum of its name and its content, and every read checks that.
    """

    folder: StoragePath
    buckets: int

    def save(self, kind: str, name: int | str, table: pa.Table) -> None:
        """Store a table for a later stage."""
        content = pa.BufferOutputStream()
        with pa.ipc.new_stream(content, table.schema) as writer:
            writer.write_table(table)
        self._write(f"{kind}/{name}", content.getvalue())

    def load(self, kind: str, name: int | str) -> pa.Table:
        """Return the table that was saved under these names."""
        return pa.ipc.open_stream(self._read(f"{kind}/{name}")).read_all()

    def frame(self, kind: str, name: int | str, *columns: str) -> pl.DataFrame:
        """Return the same as `load` for Polars, with only `columns` if any are named."""
        table = self.load(kind, name)
        return pl.DataFrame(table.select(columns) if columns else table)

    def discard(self, *kinds: str) -> None:
        """Delete the tables that no later stage needs."""
        for kind in kinds:
            (self.folder / kind).remove()

    def run_once(self, stage: str, result_type: type[Result], run: Callable[[], Result]) -> Result:
        """Return the stored result of a finished stage, or run the stage and store its result."""
        # In a list, as a dataclass alone takes no config.
        config = ConfigDict(ser_json_inf_nan="constants")
        adapter = TypeAdapter(list[result_type], config=config)  # type: ignore[valid-type]
        name = f"{_RESULTS}/{stage}"
        if (self.folder / name).exists():
            stored: Result = adapter.validate_json(self._read(name).to_pybytes())[0]
            return stored
        result = run()
        self._write(name, adapter.dump_json([result]))
        return result

    def finished_stages(self) -> list[str]:
        """Return the names of the stages whose results are stored."""
        names = [file.name for file in (self.folder / _RESULTS).children()]
        return [name for name in names if not name.startswith(".")]

    def _write(self, name: str, content: bytes | pa.Buffer) -> None:
        # A task that Ray repeats may write a file that another is reading. S3 is atomic by itself.
        place = self.folder / name
        with place.create_atomically() if place.is_local else place.create() as file:
            file.write(content)
            file.write(self._checksum(name, content))

    def _read(self, name: str) -> pa.Buffer:
        place = self.folder / name
        try:
            with place.open() as file:
                whole = file.read_buffer()
        except FileNotFoundError:
            raise DamagedStageError(f"{place} is missing") from None
        size = max(0, len(whole) - _CHECKSUM_BYTES)
        content = whole.slice(0, size)
        if whole.slice(size).to_pybytes() != self._checksum(name, content):
            raise DamagedStageError(f"{place} is damaged")
        return content

    def _checksum(self, name: str, content: bytes | pa.Buffer) -> bytes:
        of_name = crc32(f"{self.folder.name}/{name}".encode())
        return crc32(content, of_name).to_bytes(_CHECKSUM_BYTES)
