"""Keeps a CSV's cells from running as spreadsheet formulas, in a way that reading undoes."""

import polars as pl

# A value that already looks guarded is guarded again, so that no two values become the same cell.
_FORMULA_START = r"'*(?:\s*[-=+@\x{FF0B}\x{FF0D}\x{FF1D}\x{FF20}]|[\t\r\n])"


def guard(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before each string that a spreadsheet would run as a formula."""
    return cells.str.replace(f"^({_FORMULA_START})", "'${1}")


def unguard(cells: pl.Series) -> pl.Series:
    """Remove the apostrophes that `guard` adds."""
    if not cells.str.starts_with("'").any():
        return cells
    return cells.str.replace(f"^'({_FORMULA_START})", "${1}")
