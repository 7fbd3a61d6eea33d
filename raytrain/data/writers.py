"""Writes results as CSV or Parquet, whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from raytrain.data.readers import formulas
from raytrain.errors import RaytrainError
from raytrain.io.paths import PathLike, StoragePath


def check_output(out: PathLike) -> StoragePath:
    """Raise now if `write_table` would refuse `out`, before the work is done."""
    place = StoragePath.of(out)
    if not place.name.lower().endswith((".csv", ".parquet")):
        raise RaytrainError(f"{place}: the name of the output must end in .csv or .parquet")
    if place.is_local:
        folder = next(folder for folder in Path(place.path).parents if os.path.lexists(folder))
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise RaytrainError(
                f"{place} cannot be written: {folder} is not a folder that you may write in"
            )
    try:
        if place.is_folder():
            raise RaytrainError(f"{place} is a folder; choose another name for the output")
    except OSError as error:
        raise RaytrainError(f"{place} cannot be written: {error}") from None
    return place


def written_columns(place: StoragePath, file: pa.NativeFile) -> list[str]:
    """The names in the header of a file as `write_table` writes it. For any other file they are meaningless."""
    if place.name.lower().endswith(".csv"):
        return (
            bytes(file.read(1024))
            .partition(b"\n")[0]
            .decode(errors="replace")
            .replace('"', "")
            .split(",")
        )
    with suppress(pa.ArrowInvalid):
        return list(pq.read_schema(file).names)
    return []


def write_table(tables: pa.Table | Iterable[pa.Table], out: PathLike) -> int:
    """Write one table, or one or more of the same schema, in place of any earlier file. Returns the number of rows."""
    place = check_output(out)
    parts = iter([tables] if isinstance(tables, pa.Table) else tables)
    draft = place.parent / f".{secrets.token_hex(8)}.partial"
    try:
        with draft.create() as file:
            rows = (_write_csv if place.name.lower().endswith(".csv") else _write_parquet)(
                parts, file
            )
        place.filesystem.move(draft.path, place.path)
    except OSError as error:
        raise RaytrainError(f"{place} cannot be written: {error}") from None
    finally:
        with suppress(OSError):
            draft.remove()
    return rows


def _write_parquet(tables: Iterator[pa.Table], file: pa.NativeFile) -> int:
    first, rows = next(tables, pa.table({})), 0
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
        for start in range(0, max(1, len(frame)), 1 << 20):
            text = frame.slice(start, 1 << 20).write_csv(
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
