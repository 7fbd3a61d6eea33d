"""Opens whatever a user passed as input."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from raytrain.errors import RaytrainError
from raytrain.formats.blobs import Blob
from raytrain.formats.businesses import select_businesses
from raytrain.formats.columns import REVIEWS, Need
from raytrain.formats.locating import Found, locate
from raytrain.formats.options import ReadOptions
from raytrain.formats.planning import Request
from raytrain.formats.schema import NoReviewsError, Source
from raytrain.formats.table_sources import is_table, open_parquet, open_table
from raytrain.formats.text_sources import HEAD_BYTES, open_text
from raytrain.progress import say
from raytrain.storage import Place, PlaceLike

Input = PlaceLike | Any
"""A file, folder, glob or s3:// address, or a pandas, Arrow or Polars table."""
Inputs = Input | Sequence[Input]


def open_sources(
    inputs: Inputs, options: ReadOptions | None = None, need: Need = REVIEWS
) -> list[Source]:
    """A source for each file and table, in order. Reads their heads only."""
    options = options or ReadOptions()
    listed = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if not listed:
        raise RaytrainError("no input was given; pass a file, a folder or a table")
    business = _business_file(options.business) if options.business else None
    request = Request(options, need)
    sources: dict[str, Source] = {}  # By name, so that a file that two patterns match is read once.
    for number, each in enumerate(listed, 1):
        if is_table(each):
            name = f"table {number}" if len(listed) > 1 else "the table"
            sources[name] = open_table(name, each, _with_business(request, business))
        elif isinstance(each, str | os.PathLike | Place):
            for found in locate(each):
                opened = _open_found(found, _with_business(request, business or found.business))
                sources.update((source.name, source) for source in opened)
        else:
            raise RaytrainError(
                f"an input of type {type(each).__name__} cannot be read; pass a path or a table"
            )
    return list(sources.values())


def _business_file(where: str) -> Blob:
    first, *others = locate(where)
    if others or not (first.business or len(first.blobs) == 1):
        raise RaytrainError(
            f"--business {where} holds several files; name the business file itself"
        )
    return first.business or first.blobs[0]


def _with_business(request: Request, business: Blob | None) -> Request:
    return (
        replace(request, select_businesses=partial(select_businesses, business))
        if business
        else request
    )


def _open_found(found: Found, request: Request) -> Iterator[Source]:
    passed_over = []
    for blob in found.blobs:
        try:
            yield _open_blob(blob, request)
        except NoReviewsError as error:
            passed_over.append(error)
    if len(passed_over) == len(found.blobs):
        raise passed_over[0]
    for reason in passed_over:
        say(f"Not read: {reason}")


def _open_blob(blob: Blob, request: Request) -> Source:
    head = blob.head(HEAD_BYTES)
    if not head.data.startswith(b"PAR1\x15"):
        return open_text(blob, head, request)
    if head.is_packed:
        raise RaytrainError(
            f"{blob} is Parquet inside a compressed file or an archive; unpack it first"
        )
    return open_parquet(blob, request)
