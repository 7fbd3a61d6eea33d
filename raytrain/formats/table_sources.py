"""Sources that are tables already: Parquet files, and pandas, Arrow or Polars tables in memory."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from raytrain.errors import RaytrainError
from raytrain.formats.blobs import Blob
from raytrain.formats.planning import Preview, Request, make_plan
from raytrain.formats.plans import Plan
from raytrain.formats.schema import PIECE_BYTES, POSITION, PROBLEM, Batch, Piece

_SAMPLE_ROWS = 2000
# A task cannot start in the middle of a row group, so a file with a larger one is read once, as a stream.
GROUP_LIMIT = 4 * PIECE_BYTES
_ROW_BYTES = 64  # At least this much in memory, however well a dictionary packs it.


@dataclass(frozen=True)
class TablePiece:
    rows: pl.DataFrame
    first_row: int
    plan: Plan

    def read(self) -> Batch:
        def describe(positions: list[int]) -> tuple[list[str], list[str]]:
            contents = [
                json.dumps(row, default=str, ensure_ascii=False)
                for row in self.rows[positions].to_dicts()
            ]
            return [f"row {self.first_row + position + 1}" for position in positions], contents

        return self.plan.batch(_numbered(self.rows), describe)


@dataclass(frozen=True)
class TableSource:
    name: str
    format: str
    columns: dict[str, str]
    size: int
    rows: pl.DataFrame
    plan: Plan
    is_stream: bool = False

    def pieces(self, piece_bytes: int = PIECE_BYTES) -> Iterator[Piece]:
        step = _rows_in(piece_bytes, len(self.rows), self.size)
        return (
            TablePiece(self.rows.slice(first, step), first, self.plan)
            for first in range(0, len(self.rows), step)
        )


@dataclass(frozen=True)
class GroupsPiece:
    blob: Blob
    groups: range
    first_row: int
    plan: Plan

    def read(self) -> Batch:
        with _parquet(self.blob) as file:
            table = file.read_row_groups(self.groups, self.plan.needed, use_threads=False)
        return TablePiece(_frame(table, self.plan.source), self.first_row, self.plan).read()


@dataclass(frozen=True)
class ParquetSource:
    name: str
    format: str
    columns: dict[str, str]
    blob: Blob
    group_rows: tuple[int, ...]
    group_bytes: tuple[int, ...]
    plan: Plan

    @property
    def size(self) -> int:
        return sum(self.group_bytes)

    @property
    def is_stream(self) -> bool:
        return max(self.group_bytes) > GROUP_LIMIT

    def pieces(self, piece_bytes: int = PIECE_BYTES) -> Iterator[Piece]:
        return self._stream(piece_bytes) if self.is_stream else self._groups(piece_bytes)

    def _groups(self, piece_bytes: int) -> Iterator[Piece]:
        first, first_row, size = 0, 0, 0
        for stop, group_bytes in enumerate(self.group_bytes, 1):
            size += group_bytes
            if stop == len(self.group_bytes) or size + self.group_bytes[stop] > piece_bytes:
                yield GroupsPiece(self.blob, range(first, stop), first_row, self.plan)
                first, first_row, size = stop, first_row + sum(self.group_rows[first:stop]), 0

    def _stream(self, piece_bytes: int) -> Iterator[Piece]:
        first_row, step = 0, _rows_in(piece_bytes, sum(self.group_rows), self.size)
        with _parquet(self.blob) as file:
            for batch in file.iter_batches(step, columns=self.plan.needed, use_threads=False):
                yield TablePiece(_frame(batch, self.name), first_row, self.plan)
                first_row += len(batch)


def open_parquet(blob: Blob, request: Request) -> ParquetSource:
    with _parquet(blob) as file:

        def first_rows(columns: Sequence[str]) -> pl.DataFrame:
            batch = next(
                file.iter_batches(_SAMPLE_ROWS, columns=list(columns), use_threads=False), None
            )
            return pl.DataFrame() if batch is None else _numbered(_frame(batch, str(blob)))

        plan = make_plan(
            Preview(str(blob), "table", "Parquet", file.schema_arrow.names, first_rows), request
        )
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    rows = tuple(group.num_rows for group in groups)
    sizes = tuple(max(group.total_byte_size, _ROW_BYTES * group.num_rows) for group in groups)
    return ParquetSource(str(blob), plan.format, plan.columns, blob, rows, sizes, plan)


def is_table(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__") and hasattr(value, "columns")


def open_table(name: str, table: Any, request: Request) -> TableSource:
    if is_pandas := hasattr(table, "iloc"):
        levels = [
            level for level in table.index.names if level is not None and level not in table.columns
        ]
        table = table.reset_index(levels) if levels else table
    else:
        table = pa.table(table)
    names = [str(column) for column in (table.columns if is_pandas else table.column_names)]

    def select(columns: Sequence[str], rows: slice) -> pl.DataFrame:
        # Column by column, so that one which is not read may hold anything.
        indices = [names.index(column) for column in columns]
        arrays = [
            _from_pandas(table.iloc[rows, index]) if is_pandas else table[rows][index]
            for index in indices
        ]
        return _frame(pa.table(arrays, names=columns), name)

    preview = Preview(
        name,
        "memory",
        "table",
        names,
        lambda columns: _numbered(select(columns, slice(_SAMPLE_ROWS))),
    )
    plan = make_plan(preview, request)
    rows = select(plan.needed, slice(None))
    return TableSource(name, plan.format, plan.columns, int(rows.estimated_size()), rows, plan)


def _from_pandas(column: Any) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Numbers and text in one column.
        return pa.array(
            column.map(str, na_action="ignore").astype(object), pa.large_string(), from_pandas=True
        )


def _frame(table: pa.Table | pa.RecordBatch, source: str) -> pl.DataFrame:
    try:
        return pl.DataFrame(pl.from_arrow(table))
    except pl.exceptions.PolarsError as error:
        raise RaytrainError(f"{source}: its columns cannot be read ({error})") from None


def _numbered(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        pl.int_range(pl.len()).alias(POSITION), pl.lit(None, pl.String).alias(PROBLEM)
    )


def _rows_in(piece_bytes: int, rows: int, size: int) -> int:
    return max(1, piece_bytes * rows // max(1, size))


@contextmanager
def _parquet(blob: Blob) -> Iterator[pq.ParquetFile]:
    with blob.stored() as stored:
        # With a buffer, Arrow reads a column page by page instead of a whole row group at once.
        yield pq.ParquetFile(stored, buffer_size=1 << 20, pre_buffer=False)
