"""A Ray Dataset as a source. Its blocks stay in the cluster, and the driver sees its first rows.

The Dataset is executed once, into Ray's object store, which spills to disk. That gives each row a
fixed place, so that a repeated task reads the same rows and a message can name one.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import ray
from ray.data.block import Block, BlockAccessor
from ray.exceptions import RayTaskError

from raytrain.data.readers.planning import Request
from raytrain.data.readers.plans import ReadPlan, digest_of
from raytrain.data.readers.table_sources import (
    SAMPLE_ROWS,
    TablePiece,
    from_pandas,
    open_table,
    rows_per_piece,
    to_polars,
)
from raytrain.data.schema import PIECE_BYTES, NoReviewsError, Piece, ReviewBatch
from raytrain.distributed.ray_data import ray_errors
from raytrain.errors import RaytrainError

_CAUSE_CHARACTERS = 500


class _Slice(NamedTuple):
    """Some rows of the block that `ref` refers to."""

    ref: Any
    start: int
    length: int


class _Block(NamedTuple):
    """A block, with the size and the digest of the columns that are read."""

    ref: Any
    rows: int
    size: int
    digest: str


@dataclass(frozen=True)
class ExecutedDataset:
    """The blocks of a Dataset in their order, without the empty ones."""

    refs: list[Any]
    head: pa.Table
    """The first rows, with the columns of all the blocks."""

    @classmethod
    def of(cls, name: str, dataset: ray.data.Dataset) -> "ExecutedDataset":
        """Execute a Dataset. An exception in the user's own steps becomes a RaytrainError."""
        try:
            with _in_order(dataset.context), ray_errors(f"Run {name}"):
                return cls._of_refs(name, dataset.to_arrow_refs())
        except RayTaskError as error:
            cause = f"{type(error.cause).__name__}: {error.cause}"
            raise RaytrainError(f"{name} failed with {cause[:_CAUSE_CHARACTERS]}") from None

    @classmethod
    def _of_refs(cls, name: str, refs: Sequence[Any]) -> "ExecutedDataset":
        shapes = ray.get([_shape.remote(ref) for ref in refs])
        filled = []
        heads = []
        schemas = []
        wanted = SAMPLE_ROWS
        for ref, (rows, schema) in zip(refs, shapes, strict=True):
            if not rows:
                continue
            filled.append(ref)
            if wanted > 0:
                heads.append(_first_rows.remote(ref, wanted))
                wanted -= rows
            if schema not in schemas:
                schemas.append(schema)
        if not filled:
            raise NoReviewsError(f"{name} has no rows")
        return cls(filled, _joined([*ray.get(heads), *(each.empty_table() for each in schemas)]))


@dataclass(frozen=True)
class BlocksPiece:
    """Consecutive rows of a Dataset. `first_row` counts from 0."""

    slices: tuple[_Slice, ...]
    first_row: int
    plan: ReadPlan

    def read(self) -> ReviewBatch:
        """Fetch the blocks and convert the piece's rows."""
        blocks = ray.get([part.ref for part in self.slices])
        parts = [
            _needed_columns(_as_arrow(block).slice(part.start, part.length), self.plan)
            for block, part in zip(blocks, self.slices, strict=True)
        ]
        return TablePiece(
            to_polars(_joined(parts), self.plan.source), self.first_row, self.plan
        ).read()


@dataclass(frozen=True)
class DatasetSource:
    """A Ray Dataset that has been executed. See `Source` for its members."""

    name: str
    format: str
    columns: dict[str, str]
    size: int
    blocks: tuple[_Block, ...]
    plan: ReadPlan
    is_stream: bool = False

    def identity(self) -> list[str]:
        """Return the Dataset's name, its blocks' digests, and the plan's identity."""
        return [self.name, *(block.digest for block in self.blocks), self.plan.identity()]

    def pieces(self, piece_bytes: int = PIECE_BYTES) -> Iterator[Piece]:
        """Yield pieces of about `piece_bytes` each, in order, whatever the blocks' sizes."""
        step = rows_per_piece(piece_bytes, sum(block.rows for block in self.blocks), self.size)
        slices: list[_Slice] = []
        first_row = 0
        room = step
        for block in self.blocks:
            start = 0
            while start < block.rows:
                length = min(room, block.rows - start)
                slices.append(_Slice(block.ref, start, length))
                start += length
                room -= length
                if not room:
                    yield BlocksPiece(tuple(slices), first_row, self.plan)
                    slices = []
                    first_row += step
                    room = step
        if slices:
            yield BlocksPiece(tuple(slices), first_row, self.plan)


def open_dataset(name: str, dataset: ExecutedDataset, request: Request) -> DatasetSource:
    """Plan how to read a Dataset, as for a table of its first rows."""
    plan = open_table(name, dataset.head, request).plan
    with ray_errors(f"Run {name}"):
        shared_plan = ray.put(plan)
        found = ray.get([_measure.remote(ref, shared_plan) for ref in dataset.refs])
    blocks = tuple(_Block(ref, *each) for ref, each in zip(dataset.refs, found, strict=True))
    size = sum(block.size for block in blocks)
    return DatasetSource(name, plan.format, plan.columns, size, blocks, plan)


@contextmanager
def _in_order(context: ray.data.DataContext) -> Iterator[None]:
    """Have a Dataset keep its rows' order and raise its steps' own exceptions, for a while."""
    preserve_order = context.execution_options.preserve_order
    raise_original = context.raise_original_map_exception
    context.execution_options.preserve_order = True
    context.raise_original_map_exception = True
    try:
        yield
    finally:
        context.execution_options.preserve_order = preserve_order
        context.raise_original_map_exception = raise_original


@ray.remote
def _shape(block: Block) -> tuple[int, pa.Schema]:
    return len(block), _as_arrow(block).schema


@ray.remote
def _first_rows(block: Block, count: int) -> pa.Table:
    return _as_arrow(block).slice(0, count)


@ray.remote
def _measure(block: Block, plan: ReadPlan) -> tuple[int, int, str]:
    rows = to_polars(_needed_columns(_as_arrow(block), plan), plan.source)
    return len(rows), int(rows.estimated_size()), digest_of(rows)


def _as_arrow(block: Block) -> pa.Table:
    """`to_arrow_refs` leaves blocks of pandas as they are if the first block is of Arrow."""
    return BlockAccessor.for_block(block).to_arrow()


def _needed_columns(block: pa.Table, plan: ReadPlan) -> pa.Table:
    return pa.table([_column(block, name) for name in plan.needed], names=plan.needed)


def _column(block: pa.Table, name: str) -> pa.ChunkedArray:
    """Return a column of a block in one of Arrow's own types, or nulls if the block lacks it."""
    if name not in block.column_names:
        return pa.chunked_array([pa.nulls(len(block))])
    column = block[name]
    if not isinstance(column.type, pa.ExtensionType):
        return column
    # Ray keeps mixed cells, and lists that have passed through NumPy, as objects or tensors.
    cells = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in column.to_pylist()]
    return pa.chunked_array([from_pandas(pd.Series(cells, dtype=object))])


def _joined(blocks: Sequence[pa.Table]) -> pa.Table:
    """Concatenate blocks whose columns may differ. One of numbers and of text becomes text."""
    names = dict.fromkeys(name for block in blocks for name in block.column_names)
    return pa.table({name: _joined_column([_column(b, name) for b in blocks]) for name in names})


def _joined_column(parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    with suppress(pa.ArrowException):
        tables = [pa.table({"cells": part}) for part in parts]
        return pa.concat_tables(tables, promote_options="permissive")["cells"]
    with suppress(pa.ArrowException):
        texts = [chunk for part in parts for chunk in part.cast(pa.large_string()).chunks]
        return pa.chunked_array(texts, pa.large_string())
    return pa.chunked_array([pa.nulls(sum(map(len, parts)))])
