"""Opens whatever a user passed as input."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeGuard

import pyarrow.parquet as pq

from raytrain.data.readers.blobs import Blob, Head
from raytrain.data.readers.businesses import select_businesses
from raytrain.data.readers.columns import REVIEWS, Roles
from raytrain.data.readers.locating import FileGroup, expand_glob, locate
from raytrain.data.readers.options import ReadOptions
from raytrain.data.readers.planning import Request
from raytrain.data.readers.table_sources import is_table, open_parquet, open_table
from raytrain.data.readers.text_sources import HEAD_BYTES, open_text
from raytrain.data.schema import NoReviewsError, Source
from raytrain.errors import RaytrainError, argument
from raytrain.io.paths import PathLike, StoragePath
from raytrain.io.progress import say

if TYPE_CHECKING:
    from ray.data import Dataset

Input = PathLike | Any
"""A file, folder, glob or s3:// address, a pandas, Arrow or Polars table, or a Ray Dataset."""
Inputs = Input | Sequence[Input]

SPLIT_COLUMN = "split"
_PARQUET_MAGIC = b"PAR1\x15"
_HEADER_BYTES = 64 << 10
_SPLIT_KEY = re.compile(r"""[{,]\s*["']split["']\s*:""")
_SPLIT_HEADER = re.compile(r'(^|[,;|\t\ufeff])"?split"?([,;|\t\r]|$)', re.MULTILINE)


def open_sources(
    inputs: Inputs,
    options: ReadOptions | None = None,
    need: Roles = REVIEWS,
    *,
    find_split_column: bool = False,
    table_name: str = "table",
) -> list[Source]:
    """Return a source for each file and table, in order. Only their first rows are read.

    With `find_split_column`, a column named exactly `split` is read in that role wherever there is
    one. `table_name` is what messages call a table in memory.
    """
    options = options or ReadOptions()
    listed = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if not listed:
        raise RaytrainError("no input was given; pass a file, a folder or a table")
    business = _business_file(options.business) if options.business else None
    request = Request(options, need)

    # By name, so that a file that two patterns match is read once.
    sources: dict[str, Source] = {}
    for number, given in enumerate(listed, 1):
        if is_dataset(given) or is_table(given):
            name = f"{table_name} {number}" if len(listed) > 1 else f"the {table_name}"
            table_request = _with_business(request, business)
            open_one = _open_dataset if is_dataset(given) else _open_table
            sources[name] = open_one(name, given, table_request, find_split_column)
        elif is_path(given):
            for group in locate(given):
                group_request = _with_business(request, business or group.business)
                for source in _open_group(group, group_request, find_split_column):
                    sources[source.name] = source
        else:
            raise RaytrainError(
                f"an input of type {type(given).__name__} cannot be read; pass a path or a table"
            )
    return list(sources.values())


def is_path(given: object) -> TypeGuard[PathLike]:
    """Return whether an input is a file, a folder, a glob or an address."""
    return isinstance(given, str | os.PathLike | StoragePath)


def is_dataset(given: object) -> "TypeGuard[Dataset]":
    """Return whether an input is a Ray Dataset, without importing Ray."""
    return "ray.data" in sys.modules and isinstance(given, sys.modules["ray.data"].Dataset)


def input_files(inputs: Inputs) -> list[StoragePath]:
    """Return the files that the paths, folders and globs among `inputs` stand for."""
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = [given for given in listed if is_path(given)]
    matches = [match for path in paths for match in expand_glob(path)]
    return [file for match in matches for file in (match.files() if match.is_folder() else [match])]


def _business_file(where: str) -> Blob:
    first, *others = locate(where)
    if others or not (first.business or len(first.blobs) == 1):
        raise RaytrainError(
            f"{argument('business', where)} holds several files; name the business file itself"
        )
    return first.business or first.blobs[0]


def _with_business(request: Request, business: Blob | None) -> Request:
    if business is None:
        return request
    return replace(request, select_businesses=partial(select_businesses, business))


def _open_table(name: str, table: Any, request: Request, find_split_column: bool) -> Source:
    names = table.column_names if hasattr(type(table), "column_names") else table.columns
    has_split = find_split_column and SPLIT_COLUMN in list(names)
    return _open(partial(open_table, name, table), request, has_split)


def _open_dataset(name: str, dataset: Any, request: Request, find_split_column: bool) -> Source:
    from raytrain.data.readers.dataset_sources import ExecutedDataset, open_dataset

    name = name.replace("table", "Dataset")
    executed = ExecutedDataset.of(name, dataset)
    has_split = find_split_column and SPLIT_COLUMN in executed.head.column_names
    return _open(partial(open_dataset, name, executed), request, has_split)


def _open_group(group: FileGroup, request: Request, find_split_column: bool) -> Iterator[Source]:
    """Open the files of a folder or archive that hold reviews, and name the others."""
    passed_over = []
    for blob in group.blobs:
        try:
            yield _open_blob(blob, request, find_split_column)
        except NoReviewsError as error:
            passed_over.append(error)
    if len(passed_over) == len(group.blobs):
        raise passed_over[0]
    for reason in passed_over:
        say(f"Not read: {reason}")


def _open_blob(blob: Blob, request: Request, find_split_column: bool) -> Source:
    head = blob.head(HEAD_BYTES)
    if not head.data.startswith(_PARQUET_MAGIC):
        has_split = find_split_column and _text_names_split(head, request.options.encoding)
        return _open(partial(open_text, blob, head), request, has_split)
    if head.is_packed:
        raise RaytrainError(
            f"{blob} is Parquet inside a compressed file or an archive; unpack it first"
        )
    has_split = find_split_column and SPLIT_COLUMN in _parquet_columns(blob)
    return _open(partial(open_parquet, blob), request, has_split)


def _open(open_source: Callable[[Request], Source], request: Request, has_split: bool) -> Source:
    """Open a source, with its `split` column if it seems to have one that has no other role."""
    columns = request.options.columns
    if not has_split or SPLIT_COLUMN in columns.values():
        return open_source(request)
    options = request.options.model_copy(update={"columns": {**columns, "split": SPLIT_COLUMN}})
    try:
        return open_source(replace(request, options=options))
    except NoReviewsError:
        return open_source(request)


def _text_names_split(head: Head, encoding: str | None) -> bool:
    """Return whether `split` stands where a JSON key or a header's name would."""
    text = head.data[:_HEADER_BYTES].decode(encoding or "utf-8", errors="ignore")
    if SPLIT_COLUMN not in text:
        return False
    is_json = text.lstrip("\ufeff \t\r\n").startswith(("{", "["))
    pattern = _SPLIT_KEY if is_json else _SPLIT_HEADER
    return pattern.search(text) is not None


def _parquet_columns(blob: Blob) -> list[str]:
    with blob.stored() as file:
        return list(pq.read_schema(file).names)
