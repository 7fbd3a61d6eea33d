"""Results as plain text."""

from collections.abc import Iterable, Sequence
from typing import Any


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], digits: int = 4) -> str:
    """Aligned columns: text to the left, numbers to the right. Control characters in users' text are spelt out."""

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.{digits}f}"
        if isinstance(value, int) and not isinstance(value, bool):
            return f"{value:,}"
        return "" if value is None else str(value) if str(value).isprintable() else repr(value)

    body = [list(row) for row in rows]
    left = [any(isinstance(row[k], str) for row in body) for k in range(len(header))]
    lines = [[cell(value) for value in row] for row in [header, *body]]
    widths = [max(len(line[k]) for line in lines) for k in range(len(header))]
    return "\n".join(
        "  ".join(
            c.ljust(w) if flush else c.rjust(w)
            for c, w, flush in zip(line, widths, left, strict=True)
        ).rstrip()
        for line in lines
    )
