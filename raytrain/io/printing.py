"""Results as tables of plain text."""

from collections.abc import Iterable, Sequence
from typing import Any

from raytrain.errors import printable


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], digits: int = 4) -> str:
    """Lay out aligned columns, with text to the left and numbers to the right."""
    body = [list(row) for row in rows]
    lines = [[_cell(value, digits) for value in row] for row in [header, *body]]
    for column in range(len(header)):
        width = max(len(line[column]) for line in lines)
        is_text = any(isinstance(row[column], str) for row in body)
        pad = str.ljust if is_text else str.rjust
        for line in lines:
            line[column] = pad(line[column], width)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def _cell(value: Any, digits: int) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:z.{digits}f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return printable(value)


def frame_table(frame: Any) -> str:
    """Lay out a pandas DataFrame as `table` does, with three decimals."""
    return table(list(frame), frame.itertuples(index=False), digits=3)
