"""Writes results as CSV or Parquet, whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from raytrain.data.readers import formulas
from raytrain.errors import RaytrainError
from raytrain.io.paths import PathLike, StoragePath, storage_errors

_CSV_ROWS_AT_ONCE = 1 << 20


def check_output(out: PathLike) -> StoragePath:
    """Return `out` as a path, or raise now, before the work, if `write_table` would refuse it."""
    path = StoragePath.of(out)
    if not path.name.lower().endswith((".csv", ".parquet")):
        raise RaytrainError(f"{path}: the name of the output must end in .csv or .parquet")
    if path.is_local:
        folder = next(folder for folder in Path(path.path).parents if os.path.lexists(folder))
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise RaytrainError(
                f"{path} cannot be written: {folder} is not a folder that you may write in"
            )
    with storage_errors(f"write {path}"):
        if path.is_folder():
            raise RaytrainError(f"{path} is a folder; choose another name for the output")
    return path


def written_columns(path: StoragePath, file: pa.NativeFile) -> list[str]:
    """Return the column names of a file that `write_table` wrote. Others give meaningless ones."""
    if _is_csv(path):
        header = bytes(file.read(1024)).partition(b"\n")[0].decode(errors="replace")
        return header.replace('"', "").split(",")
    with suppress(pa.ArrowInvalid):
        return list(pq.read_schema(file).names)
    return []


def write_table(tables: pa.Table | Iterable[pa.Table], out: PathLike) -> int:
    """Write a table, or several of one schema, in place of any earlier file. Returns the rows."""
    path = check_output(out)
    parts = iter([tables] if isinstance(tables, pa.Table) else tables)
    write = _write_csv if _is_csv(path) else _write_parquet
    with storage_errors(f"write {path}"), path.create_atomically() as file:
        return write(parts, file)


def _is_csv(path: StoragePath) -> bool:
    return path.name.lower().endswith(".csv")


def _write_parquet(tables: Iterator[pa.Table], file: pa.NativeFile) -> int:
    first = next(tables, pa.table({}))
    rows = 0
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))
            rows += len(table)
    return rows


def _write_csv(tables: Iterator[pa.Table], file: pa.NativeFile) -> int:
    rows = 0
    for number, table in enumerate(tables):
        frame = pl.DataFrame([_cells(column) for column in pl.DataFrame(table)])
        frame.columns = formulas.guard(pl.Series(frame.columns, dtype=pl.String)).to_list()
        # Quotes keep the spaces at the ends of an id, which a reader takes for padding.
        is_padded = any(
            column.str.contains(r"^\s|\s$").any() for column in frame if column.dtype == pl.String
        )
        for start in range(0, max(1, len(frame)), _CSV_ROWS_AT_ONCE):
            text = frame.slice(start, _CSV_ROWS_AT_ONCE).write_csv(
                include_header=number == start == 0,
                quote_style="non_numeric" if is_padded else "necessary",
            )
            file.write(text.encode())
        rows += len(frame)
    return rows


def _cells(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        raise RaytrainError(
            f"the column {column.name!r} holds lists, which CSV cannot; write to a .parquet file"
        )
    is_text = column.dtype in (pl.String, pl.Categorical, pl.Enum)
    return formulas.guard(column.cast(pl.String)) if is_text else column
