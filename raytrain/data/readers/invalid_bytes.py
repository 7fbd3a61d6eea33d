"""Tells a few stray bytes in UTF-8 text from a file that is in another encoding."""

import codecs
from collections.abc import Sequence

import numpy as np
import polars as pl

from raytrain.data.readers.chunks import TextBlock
from raytrain.data.readers.lines import Lines
from raytrain.data.schema import POSITION
from raytrain.errors import RaytrainError, argument

REPLACEMENT = "\ufffd"

# Invalid bytes are stray if at most _STRAY_ROWS of any _WINDOW_ROWS consecutive rows have some.
_STRAY_ROWS = 5
_WINDOW_ROWS = 1000
_UNDEFINED_IN_CP1252 = b"\x81\x8d\x8f\x90\x9d"


def rows_with_invalid_bytes(
    block: TextBlock, rows: pl.DataFrame, columns: Sequence[str]
) -> pl.DataFrame:
    """Return those of the block's `rows` in which one of `columns` had an invalid byte."""
    if block.text is block.lines or rows.is_empty():
        return rows.clear()
    # A U+FFFD that the file itself spells in UTF-8 is an ordinary character.
    marked = Lines(block.lines.data.replace(REPLACEMENT.encode(), b"?")).as_utf8()
    invalid_lines = marked.series().str.contains(REPLACEMENT, literal=True).arg_true()
    indices = np.searchsorted(rows[POSITION].to_numpy(), invalid_lines.to_numpy(), "right") - 1
    suspects = rows[np.unique(indices.clip(min=0))]
    is_affected = pl.repeat(False, len(suspects), eager=True)
    for name in columns:
        is_affected |= suspects[name].str.contains(REPLACEMENT, literal=True).fill_null(False)
    return suspects.filter(is_affected)


def are_stray(affected: pl.DataFrame, rows: pl.DataFrame, is_whole_file: bool) -> bool:
    """Return whether the `affected` rows are few enough among a block's `rows` to be let pass."""
    allowed = _STRAY_ROWS
    if is_whole_file and len(rows) < _WINDOW_ROWS:
        allowed = _STRAY_ROWS * len(rows) // _WINDOW_ROWS
    if len(affected) <= allowed:
        return True
    indices = np.searchsorted(rows[POSITION].to_numpy(), affected[POSITION].to_numpy())
    spans = indices[allowed:] - indices[: len(indices) - allowed]
    return bool(spans.min() >= _WINDOW_ROWS)


def not_utf8(block: TextBlock, affected: pl.DataFrame) -> RaytrainError:
    """Return the error that shows the first of the `affected` rows and asks for the encoding."""
    position = affected[POSITION][0]
    data = block.lines.between(position, len(block.lines))
    return RaytrainError(
        f"{block.chunk.source} is not UTF-8 text, as at {block.place(position)}: "
        f"{_around_first_invalid_byte(data)!r}; {encoding_advice(block.lines.data)}"
    )


def encoding_advice(data: bytes) -> str:
    """Word the request for an encoding, with an example that is able to decode `data`."""
    fits_cp1252 = not any(byte in data for byte in _UNDEFINED_IN_CP1252)
    example = "cp1252" if fits_cp1252 else "latin-1"
    return f"give the encoding that it was saved in, such as {argument('encoding', example)}"


def wide_encoding(data: bytes) -> str | None:
    """Return the name of UTF-16 or UTF-32 if `data` starts like such text, for a message."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even_bytes = data[0:16:2]
    odd_bytes = data[1:16:2]
    if all(even_bytes) and odd_bytes == bytes(8):
        return "utf-16-le"
    if all(odd_bytes) and even_bytes == bytes(8):
        return "utf-16-be"
    return None


def _around_first_invalid_byte(data: bytes) -> bytes:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return data[max(0, error.start - 30) : error.start + 30]
    return b""
