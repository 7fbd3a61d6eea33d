"""Keeps the cells of a CSV from running as spreadsheet formulas, in a way that reading undoes exactly."""

import polars as pl

# A value that already looks guarded is guarded again, so that no two values become the same cell.
_RISKY = r"'*(?:\s*[-=+@\x{FF0B}\x{FF0D}\x{FF1D}\x{FF20}]|[\t\r\n])"


def guard(cells: pl.Series) -> pl.Series:
    return cells.str.replace(f"^({_RISKY})", "'${1}")


def unguard(cells: pl.Series) -> pl.Series:
    return cells.str.replace(f"^'({_RISKY})", "${1}") if cells.str.starts_with("'").any() else cells
