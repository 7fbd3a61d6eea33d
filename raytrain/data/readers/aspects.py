"""Reads a column of aspects and their sentiments, from nested values or from their JSON."""

from typing import Any

import polars as pl

from raytrain.data.readers import jsonlines

ASPECTS = pl.List(pl.Struct({"aspect": pl.String, "sentiment": pl.Float32}))


def to_aspects(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Convert cells to the type ASPECTS, and mark those that hold something else."""
    if cells.dtype == pl.String:
        cells = cells.set((cells == "").fill_null(False), None)
    aspects = _convert_column(cells)
    if aspects is not None:
        is_unreadable = _is_unreadable(aspects, cells)
        if not is_unreadable.any():
            return aspects, is_unreadable
    aspects = pl.Series([_convert_cell(cell) for cell in cells.to_list()], dtype=ASPECTS)
    return aspects, _is_unreadable(aspects, cells)


def _convert_column(cells: pl.Series) -> pl.Series | None:
    """Convert all cells at once, which is fast. Return None if Polars cannot."""
    try:
        if cells.dtype == pl.String:
            aspects = cells.str.json_decode(ASPECTS)
        else:
            aspects = cells.cast(ASPECTS)
    except pl.exceptions.PolarsError:
        return None
    return aspects if len(aspects) == len(cells) else None


def _is_unreadable(aspects: pl.Series, cells: pl.Series) -> pl.Series:
    """Mark the cells that hold something, but did not become a list of complete entries."""
    entry = pl.element().struct
    is_complete = entry["aspect"].is_not_null() & entry["sentiment"].is_finite()
    all_complete = aspects.list.eval(is_complete.fill_null(False)).list.all()
    return cells.is_not_null() & ~all_complete.fill_null(False)


def _convert_cell(cell: Any) -> list[dict[str, Any]] | None:
    """Convert one cell, which may also be a Python literal, as pandas writes lists to CSV."""
    try:
        entries = jsonlines.load(cell) if isinstance(cell, str) else cell
        if not isinstance(entries, list):
            return None
        return [_convert_entry(entry) for entry in entries]
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        return None


def _convert_entry(entry: Any) -> dict[str, Any]:
    """Convert a mapping or an `[aspect, sentiment]` pair, and raise for anything else."""
    if isinstance(entry, dict):
        entry = (entry["aspect"], entry["sentiment"])
    if not isinstance(entry, list | tuple):
        raise TypeError("neither a mapping nor a pair")
    aspect, sentiment = entry
    aspect.encode()  # Raises unless it is a string without lone surrogates.
    return {"aspect": aspect, "sentiment": float(sentiment)}
