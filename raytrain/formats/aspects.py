"""A column of aspects and their sentiments, from nested values or from their JSON."""

from typing import Any

import polars as pl

from raytrain.formats import jsonlines

ASPECTS = pl.List(pl.Struct({"aspect": pl.String, "sentiment": pl.Float32}))


def to_aspects(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The lists of aspects, and which cells hold something else."""
    if cells.dtype == pl.String:
        cells = cells.set((cells == "").fill_null(False), None)
    try:
        aspects = (
            cells.str.json_decode(ASPECTS) if cells.dtype == pl.String else cells.cast(ASPECTS)
        )
    except pl.exceptions.PolarsError:
        aspects = None
    if aspects is None or len(aspects) != len(cells) or _unsound(aspects, cells).any():
        aspects = pl.Series([_read_one(cell) for cell in cells.to_list()], dtype=ASPECTS)
    return aspects, _unsound(aspects, cells)


def _unsound(aspects: pl.Series, cells: pl.Series) -> pl.Series:
    entry = pl.element().struct
    is_sound = (entry["aspect"].is_not_null() & entry["sentiment"].is_finite()).fill_null(False)
    return cells.is_not_null() & ~aspects.list.eval(is_sound).list.all().fill_null(False)


def _read_one(cell: Any) -> list[dict[str, Any]] | None:
    """Also takes Python literals, as pandas writes them to CSV, and `[aspect, sentiment]` pairs."""
    try:
        entries = jsonlines.load(cell) if isinstance(cell, str) else cell
        if not isinstance(entries, list):
            return None
        pairs = [
            (entry["aspect"], entry["sentiment"]) if isinstance(entry, dict) else entry
            for entry in entries
        ]
        if not all(isinstance(pair, list | tuple) for pair in pairs):
            return None
        return [
            {"aspect": aspect.encode().decode(), "sentiment": float(sentiment)}
            for aspect, sentiment in pairs
        ]
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        return None
