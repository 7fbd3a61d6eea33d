"""Sources that are tables already: Parquet files, and pandas, Arrow or Polars tables in memory."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from raytrain.data.readers.blobs import Blob
from raytrain.data.readers.planning import Request, make_plan
from raytrain.data.readers.plans import ReadPlan, digest_of
from raytrain.data.schema import PIECE_BYTES, POSITION, PROBLEM, Piece, Preview, ReviewBatch
from raytrain.errors import RaytrainError

# A task cannot start within a row group, so a file with a larger one is read once, as a stream.
GROUP_LIMIT = 4 * PIECE_BYTES

SAMPLE_ROWS = 2000
# A row takes at least this much memory, however well a dictionary packs it in the file.
_ROW_BYTES = 64


@dataclass(frozen=True)
class TablePiece:
    """Consecutive rows of a table, in memory. `first_row` counts from 0."""

    rows: pl.DataFrame
    first_row: int
    plan: ReadPlan

    def read(self) -> ReviewBatch:
        """Convert the piece's rows."""
        return self.plan.batch(_with_positions(self.rows), self._describe)

    def _describe(self, positions: pl.Series) -> tuple[pl.Series, pl.Series]:
        places = "row " + (positions + self.first_row + 1).cast(pl.String)
        encoder = json.JSONEncoder(default=str, ensure_ascii=False)
        contents = [encoder.encode(row) for row in self.rows[positions].iter_rows(named=True)]
        return places, pl.Series(contents)


@dataclass(frozen=True)
class TableSource:
    """A table in memory. See `Source` for its members."""

    name: str
    format: str
    columns: dict[str, str]
    size: int
    rows: pl.DataFrame
    plan: ReadPlan
    is_stream: bool = False

    def identity(self) -> list[str]:
        """Return the table's name and digest, and the plan's identity."""
        return [self.name, digest_of(self.rows), self.plan.identity()]

    def pieces(self, piece_bytes: int = PIECE_BYTES) -> Iterator[Piece]:
        """Yield slices of about `piece_bytes` each, in order."""
        step = rows_per_piece(piece_bytes, len(self.rows), self.size)
        for first_row in range(0, len(self.rows), step):
            yield TablePiece(self.rows.slice(first_row, step), first_row, self.plan)


@dataclass(frozen=True)
class GroupsPiece:
    """Consecutive row groups of a Parquet file."""

    blob: Blob
    groups: range
    first_row: int
    plan: ReadPlan

    def read(self) -> ReviewBatch:
        """Read the row groups from the file and convert their rows."""
        with _open_parquet_file(self.blob) as file:
            table = file.read_row_groups(self.groups, self.plan.needed, use_threads=False)
        rows = to_polars(table, self.plan.source)
        return TablePiece(rows, self.first_row, self.plan).read()


@dataclass(frozen=True)
class ParquetSource:
    """A Parquet file, with the rows and bytes of each row group. See `Source` for its members."""

    name: str
    format: str
    columns: dict[str, str]
    blob: Blob
    group_rows: tuple[int, ...]
    group_bytes: tuple[int, ...]
    plan: ReadPlan

    @property
    def size(self) -> int:
        """An estimate of the bytes that the rows take in memory."""
        return sum(self.group_bytes)

    @property
    def is_stream(self) -> bool:
        """Whether a row group is too large for one task."""
        return max(self.group_bytes) > GROUP_LIMIT

    def identity(self) -> list[str]:
        """Return the file's identity and the plan's."""
        return [self.blob.identity(), self.plan.identity()]

    def pieces(self, piece_bytes: int = PIECE_BYTES) -> Iterator[Piece]:
        """Yield pieces of about `piece_bytes` each, in order."""
        if self.is_stream:
            return self._streamed_pieces(piece_bytes)
        return self._group_pieces(piece_bytes)

    def _group_pieces(self, piece_bytes: int) -> Iterator[Piece]:
        first_group = 0
        first_row = 0
        size = 0
        for stop, group_bytes in enumerate(self.group_bytes, 1):
            size += group_bytes
            is_last = stop == len(self.group_bytes)
            if is_last or size + self.group_bytes[stop] > piece_bytes:
                yield GroupsPiece(self.blob, range(first_group, stop), first_row, self.plan)
                first_row += sum(self.group_rows[first_group:stop])
                first_group = stop
                size = 0

    def _streamed_pieces(self, piece_bytes: int) -> Iterator[Piece]:
        step = rows_per_piece(piece_bytes, sum(self.group_rows), self.size)
        first_row = 0
        with _open_parquet_file(self.blob) as file:
            for batch in file.iter_batches(step, columns=self.plan.needed, use_threads=False):
                yield TablePiece(to_polars(batch, self.name), first_row, self.plan)
                first_row += len(batch)


def open_parquet(blob: Blob, request: Request) -> ParquetSource:
    """Plan how to read a Parquet file, from its metadata and its first rows."""
    source = str(blob)
    with _open_parquet_file(blob) as file:

        def first_rows(columns: Sequence[str]) -> pl.DataFrame:
            batches = file.iter_batches(SAMPLE_ROWS, columns=list(columns), use_threads=False)
            batch = next(batches, None)
            if batch is None:
                return pl.DataFrame()
            return _with_positions(to_polars(batch, source))

        schema = file.schema_arrow
        flat_names = _flat_names(schema.names, schema.types)
        preview = Preview(source, "table", "Parquet", schema.names, flat_names, first_rows)
        plan = make_plan(preview, request)
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    group_rows = tuple(group.num_rows for group in groups)
    group_bytes = tuple(max(group.total_byte_size, _ROW_BYTES * group.num_rows) for group in groups)
    return ParquetSource(source, plan.format, plan.columns, blob, group_rows, group_bytes, plan)


def is_table(value: Any) -> bool:
    """Return whether `value` is a pandas, Arrow or Polars table."""
    return hasattr(value, "__arrow_c_stream__") and hasattr(value, "columns")


def open_table(name: str, table: Any, request: Request) -> TableSource:
    """Plan how to read a table in memory, and take the columns that the plan needs."""
    is_pandas = hasattr(table, "iloc")
    if is_pandas:
        table = _with_named_index_as_columns(table)
        names = [str(column) for column in table.columns]
        types = [_arrow_type(column) for _, column in table.head(SAMPLE_ROWS).items()]
    else:
        table = pa.table(table)
        names = table.column_names
        types = table.schema.types

    def select(columns: Sequence[str], rows: slice) -> pl.DataFrame:
        # Column by column, so that one which is not read may hold anything.
        indices = [names.index(column) for column in columns]
        if is_pandas:
            arrays = [from_pandas(table.iloc[rows, index]) for index in indices]
        else:
            arrays = [table[rows][index] for index in indices]
        return to_polars(pa.table(arrays, names=columns), name)

    def first_rows(columns: Sequence[str]) -> pl.DataFrame:
        return _with_positions(select(columns, slice(SAMPLE_ROWS)))

    preview = Preview(name, "memory", "table", names, _flat_names(names, types), first_rows)
    plan = make_plan(preview, request)
    rows = select(plan.needed, slice(None))
    return TableSource(name, plan.format, plan.columns, int(rows.estimated_size()), rows, plan)


def _with_named_index_as_columns(frame: Any) -> Any:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def _arrow_type(column: Any) -> pa.DataType:
    """Return the Arrow type of a pandas column, or the null type if it has none."""
    try:
        return pa.array(column, from_pandas=True).type
    except (pa.ArrowException, OverflowError, ValueError, TypeError):
        return pa.null()


def _flat_names(names: Sequence[str], types: Sequence[pa.DataType]) -> list[str]:
    """Return the columns that hold text, numbers or dates, and have a name of their own."""
    return [
        name
        for name, data_type in zip(names, types, strict=True)
        if _is_flat(data_type) and names.count(name) == 1
    ]


def _is_flat(data_type: pa.DataType) -> bool:
    if pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    is_text = data_type in (pa.string(), pa.large_string(), pa.string_view())
    is_number = pa.types.is_integer(data_type) or pa.types.is_float64(data_type)
    is_date = pa.types.is_timestamp(data_type) or pa.types.is_date(data_type)
    return is_text or is_number or is_date


def from_pandas(column: Any) -> pa.Array:
    """Convert a pandas column, as text if its cells have no type in common."""
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Numbers and text in one column.
        strings = column.map(str, na_action="ignore").astype(object)
        return pa.array(strings, pa.large_string(), from_pandas=True)


def to_polars(table: pa.Table | pa.RecordBatch, source: str) -> pl.DataFrame:
    """Convert some rows of the source with this name."""
    try:
        return pl.DataFrame(pl.from_arrow(table))
    except pl.exceptions.PolarsError as error:
        raise RaytrainError(f"{source}: its columns cannot be read ({error})") from None


def _with_positions(rows: pl.DataFrame) -> pl.DataFrame:
    """Add the columns that a parser would: POSITION, and a PROBLEM that is always null."""
    position = pl.int_range(pl.len()).alias(POSITION)
    problem = pl.lit(None, pl.String).alias(PROBLEM)
    return rows.with_columns(position, problem)


def rows_per_piece(piece_bytes: int, rows: int, size: int) -> int:
    """Return how many of `rows`, which take `size` bytes in all, make a piece."""
    return max(1, piece_bytes * rows // max(1, size))


@contextmanager
def _open_parquet_file(blob: Blob) -> Iterator[pq.ParquetFile]:
    with blob.stored() as stored:
        # With a buffer, Arrow reads a column page by page instead of a whole row group at once.
        yield pq.ParquetFile(stored, buffer_size=1 << 20, pre_buffer=False)
