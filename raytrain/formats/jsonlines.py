"""JSON Lines, and lines of Python literals as in Amazon's dumps of 2014."""

import ast
import json
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from raytrain.formats.columns import plain
from raytrain.formats.lines import NEWLINE, RETURN, Layout, Lines, Offsets, decode
from raytrain.formats.schema import POSITION, PROBLEM

# Polars refuses a whole block for one bad line. So a block that fails is cut into smaller ones, and only the few
# lines around the bad one are parsed in Python.
_BLOCK_LINES = (2048, 256, 32)
_TOKEN = r"""u?'(?:[^'\\]|\\.)*'|u?"(?:[^"\\]|\\.)*"|[^'"u]+(?:ue[^'"u]*)*|."""
_ESCAPES = {"\\\\": "\\\\", "\\'": "'", '\\"': '\\"', '"': '\\"', "\\x": "\\u00", "\\/": "\\\\/"}
_WORDS = {"True": "true", "False": "false", "None": "null"}


@dataclass(frozen=True)
class JsonLines:
    literals: bool = False

    def next_record(self, window: bytes, at: int) -> int | None:
        return window.find(b"\n", at) + 1 or None

    def parse(self, lines: Lines, columns: Sequence[str]) -> pl.DataFrame:
        schema = dict.fromkeys(columns, pl.String)
        strict = _literals_as_json(lines) if self.literals else lines
        first_bytes = np.frombuffer(lines.data, np.uint8)[lines.bounds[:-1]]
        is_blank = (np.diff(lines.bounds) <= 2) & np.isin(first_bytes, (NEWLINE, RETURN))
        blocks = _parse_blocks(strict, lines, np.flatnonzero(~is_blank), schema, _BLOCK_LINES)
        return pl.concat([_rows([], schema), *blocks], how="diagonal")


def recognise(sample: Lines) -> Layout | None:
    lines = [line for line in decode(sample.data).split("\n") if line.strip()]
    if not any(line.lstrip().startswith("{") for line in lines[:5]):
        return None
    keys: Counter[str] = Counter()
    for line in lines:
        try:
            keys.update(key for key in _load_object(line) if isinstance(key, str))
        except ValueError:
            continue
    if not keys:
        return None
    # A damaged row's spelling of a key must not make the whole file ambiguous.
    commonest = {plain(key): count for key, count in reversed(keys.most_common())}
    names = [key for key, count in keys.items() if 10 * count > commonest[plain(key)]]
    literals = 2 * sum(line.startswith(("{'", "{u'")) for line in lines) > len(lines)
    return Layout(
        JsonLines(literals), "json", "Python literals" if literals else "JSON Lines", names
    )


def load(text: str) -> Any:
    """A JSON value or a Python literal. Raises ValueError with a reason for the user."""
    try:
        try:
            return json.loads(text, strict=False, parse_constant=lambda _: None)
        except json.JSONDecodeError:
            with warnings.catch_warnings(action="ignore"):  # The compiler warns of unknown escapes.
                return ast.literal_eval(text.strip())
    except (RecursionError, MemoryError):
        raise ValueError("nested too deeply") from None
    except (ValueError, SyntaxError, TypeError, OverflowError):
        raise ValueError("not valid JSON") from None


def _load_object(line: str) -> dict[Any, Any]:
    record = load(line.removeprefix("\ufeff").rstrip().removesuffix(","))
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    return record


def _parse_blocks(
    strict: Lines, written: Lines, numbers: Offsets, schema: dict[str, Any], sizes: Sequence[int]
) -> Iterator[pl.DataFrame]:
    for start in range(0, len(numbers), sizes[0]):
        block = numbers[start : start + sizes[0]]
        try:
            rows = pl.read_ndjson(strict.between(block[0], block[-1] + 1), schema=schema)
        except pl.exceptions.PolarsError:
            rows = None
        if rows is not None and len(rows) == len(block):
            yield rows.hstack([pl.Series(POSITION, block)])
        elif sizes[1:]:
            yield from _parse_blocks(strict, written, block, schema, sizes[1:])
        else:
            yield _parse_each(written, block, schema)


def _parse_each(lines: Lines, numbers: Offsets, schema: dict[str, Any]) -> pl.DataFrame:
    rows = []
    for number in numbers.tolist():
        line = decode(lines.between(number, number + 1))
        if line.strip():
            try:
                record = _load_object(line)
                rows.append([*(_as_text(record.get(name)) for name in schema), number, None])
            except ValueError as problem:
                rows.append([*(None for _ in schema), number, str(problem)])
    return _rows(rows, schema)


def _rows(rows: list[list[Any]], schema: dict[str, Any]) -> pl.DataFrame:
    return pl.DataFrame(
        rows, schema={**schema, POSITION: pl.Int64, PROBLEM: pl.String}, orient="row"
    )


def _as_text(value: Any) -> str | None:
    """A value as Polars gives it in a column of text."""
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        raise ValueError("not valid JSON") from None
    # Python literals spell an emoji as two surrogates, and a review that was cut short may end in half of one.
    return (
        text
        if text.isascii()
        else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )


def _literals_as_json(lines: Lines) -> Lines:
    """The same lines as JSON. What this does not translate fails to parse, and is then read as it was written."""
    token = pl.element()
    inside = token.str.strip_prefix("u").str.slice(1).str.head(-1).str.replace_many(_ESCAPES)
    is_string = token.str.contains("""^u?['"].""")
    translated = (
        pl.when(is_string).then('"' + inside + '"').otherwise(token.str.replace_many(_WORDS))
    )
    joined = (
        lines.series().str.extract_all(_TOKEN).list.eval(translated).list.join("").str.join("\n")
    )
    return Lines(joined.cast(pl.Binary).item() + b"\n")
