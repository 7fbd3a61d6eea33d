"""Parses JSON Lines, and lines of Python literals as in Amazon's dumps of 2014."""

import ast
import json
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from raytrain.data.readers.columns import plain
from raytrain.data.readers.lines import BLOCK_BYTES, WHITESPACE, Layout, Lines, Offsets
from raytrain.data.schema import POSITION, PROBLEM

# Polars refuses a whole group of lines for one bad line. So a group that fails is split into
# smaller ones, and only the few lines around the bad one are parsed in Python.
_GROUP_SIZES = (8192, 512, 32)
_SAMPLE_LINES = 20_000

# Strings may hold control characters, and NaN and Infinity are missing values.
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)

# A token of a Python literal: a string in either kind of quotes, or what lies between strings.
_TOKEN = r"""u?'(?:[^'\\]|\\.)*'|u?"(?:[^"\\]|\\.)*"|[^'"u]+(?:ue[^'"u]*)*|."""
_JSON_ESCAPES = {
    "\\\\": "\\\\",
    "\\'": "'",
    '\\"': '\\"',
    '"': '\\"',
    "\\x": "\\u00",
    "\\/": "\\\\/",
}
_JSON_WORDS = {"True": "true", "False": "false", "None": "null"}

# How a float of 2^53 or more looks as a string: at most 17 significant digits.
_MAYBE_LARGE_FLOAT = r"^-?[0-9]{16,17}0*$"
_FLOAT = r"-?[0-9]+[.eE][-+0-9eE]*"


@dataclass(frozen=True)
class JsonLines:
    """The `Parser` for text with one object on each line."""

    literals: bool = False
    """Whether most lines are Python literals rather than JSON."""
    id_columns: tuple[str, ...] = ()
    """The columns in which a large float stays as written, so that its rounding can be seen."""
    filler: bytes = WHITESPACE

    @property
    def block_bytes(self) -> int:
        """The most text to parse at once. Only literals need memory for every token."""
        return BLOCK_BYTES if self.literals else 16 * BLOCK_BYTES

    def next_record(self, window: bytes, at: int) -> int | None:
        """Return the offset after the first newline from `at` on."""
        newline = window.find(b"\n", at)
        return newline + 1 if newline >= 0 else None

    def parse(self, lines: Lines, columns: Sequence[str]) -> pl.DataFrame:
        """Parse each line that is not blank into a row; see `Parser.parse`."""
        schema = dict.fromkeys(columns, pl.String)
        numbers = _filled_lines(lines)
        as_json = _literals_as_json(lines) if self.literals and len(numbers) else lines
        groups = _parse_groups(as_json, lines, numbers, schema, _GROUP_SIZES)
        rows = pl.concat([_to_frame([], schema), *groups], how="diagonal")
        for name in self.id_columns:
            if name in columns:
                rows = _with_floats_as_written(rows, name, lines)
        return rows


def recognise(sample: Lines) -> Layout | None:
    """Return the layout of JSON Lines that start with `sample`, or None for other text."""
    lines = [line for line in sample.data.decode().split("\n") if line.strip()][:_SAMPLE_LINES]
    if not any(line.lstrip().startswith("{") for line in lines[:5]):
        return None
    key_counts: Counter[str] = Counter()
    for line in lines:
        try:
            record = _load_object(line)
        except ValueError:
            continue
        key_counts.update(key for key in record if isinstance(key, str))
    if not key_counts:
        return None

    # A damaged row's spelling of a key must not make the whole file ambiguous.
    top_counts: dict[str, int] = {}
    for key, count in key_counts.most_common():
        top_counts.setdefault(plain(key), count)
    names = [key for key, count in key_counts.items() if 10 * count > top_counts[plain(key)]]

    literal_lines = sum(line.startswith(("{'", "{u'")) for line in lines)
    if 2 * literal_lines > len(lines):
        return Layout(JsonLines(literals=True), "json", "Python literals", names)
    return Layout(JsonLines(), "json", "JSON Lines", names)


def load(text: str) -> Any:
    """Parse a JSON value or a Python literal. Raises ValueError with a reason for the user."""
    try:
        return _load_json_or_literal(text)
    except (RecursionError, MemoryError):
        raise ValueError("nested too deeply") from None
    except (ValueError, SyntaxError, TypeError, OverflowError):
        raise ValueError("not valid JSON") from None


def _load_json_or_literal(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError:
        text = text.strip()
        if not text.startswith(("{", "[", "(")):  # Spare plain noise the slower attempt.
            raise
    with warnings.catch_warnings(action="ignore"):  # The compiler warns of unknown escapes.
        return ast.literal_eval(text)


def _load_object(line: str) -> dict[Any, Any]:
    record = load(line.removeprefix("\ufeff").rstrip().removesuffix(","))
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    return record


def _filled_lines(lines: Lines) -> Offsets:
    """Return the numbers of the lines that hold more than whitespace."""
    first_bytes = np.frombuffer(lines.data, np.uint8)[lines.bounds[:-1]]
    is_blank = np.isin(first_bytes, list(WHITESPACE))
    doubtful = np.flatnonzero(is_blank & (np.diff(lines.bounds) > 1))
    if len(doubtful):
        is_blank[doubtful] = lines.series().gather(doubtful).str.contains(r"^[ \t\r]*$").to_numpy()
    return np.flatnonzero(~is_blank)


def _parse_groups(
    as_json: Lines, written: Lines, numbers: Offsets, schema: dict[str, Any], sizes: Sequence[int]
) -> Iterator[pl.DataFrame]:
    """Parse the lines `numbers` in groups of `sizes[0]`, and a group that fails in smaller ones."""
    size, *smaller_sizes = sizes
    for start in range(0, len(numbers), size):
        group = numbers[start : start + size]
        data = as_json.between(group[0], group[-1] + 1)
        try:
            rows = pl.read_ndjson(data, schema=schema)
        except pl.exceptions.PolarsError:
            rows = None
        if rows is not None and len(rows) == len(group):
            yield rows.hstack([pl.Series(POSITION, group)])
        elif smaller_sizes and b"{" in data:
            yield from _parse_groups(as_json, written, group, schema, smaller_sizes)
        else:
            yield _parse_in_python(written, group, schema)


def _parse_in_python(lines: Lines, numbers: Offsets, schema: dict[str, Any]) -> pl.DataFrame:
    rows = []
    for number in numbers.tolist():
        line = lines.between(number, number + 1).decode()
        if not line.strip():
            continue
        try:
            record = _load_object(line)
            values = [_as_string(record.get(name)) for name in schema]
            problem = None
        except ValueError as error:
            values = [None] * len(schema)
            problem = str(error)
        rows.append([*values, number, problem])
    return _to_frame(rows, schema)


def _to_frame(rows: list[list[Any]], schema: dict[str, Any]) -> pl.DataFrame:
    full_schema = {**schema, POSITION: pl.Int64, PROBLEM: pl.String}
    return pl.DataFrame(rows, schema=full_schema, orient="row")


def _as_string(value: Any) -> str | None:
    """Spell a value as Polars does when it reads JSON into a column of strings."""
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    try:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        raise ValueError("not valid JSON") from None
    if text.isascii():
        return text
    # Python literals spell an emoji as two surrogates, and a review that was cut short may end in
    # half of one.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _with_floats_as_written(rows: pl.DataFrame, name: str, lines: Lines) -> pl.DataFrame:
    """Restore large floats in a column: Polars spells 1.1e20 in digits, like an exact id."""
    cells = rows[name].alias("cell")
    is_doubtful = cells.str.contains(_MAYBE_LARGE_FLOAT)
    if not is_doubtful.any():
        return rows
    doubtful = is_doubtful.arg_true()
    records = lines.series().gather(rows[POSITION].gather(doubtful))
    written = records.str.extract(rf"""["']{pl.escape_regex(name)}["']\s*:\s*({_FLOAT})""")
    restored = cells.scatter(doubtful, written.fill_null(cells.gather(doubtful)))
    return rows.with_columns(restored.alias(name))


def _literals_as_json(lines: Lines) -> Lines:
    """Translate lines of Python literals to JSON.

    A line that this does not translate fails to parse, and is then read as it was written.
    """
    token = pl.element()
    is_string = token.str.contains("""^u?['"].""")
    content = token.str.strip_prefix("u").str.slice(1).str.head(-1)
    json_string = '"' + content.str.replace_many(_JSON_ESCAPES) + '"'
    json_token = pl.when(is_string).then(json_string).otherwise(token.str.replace_many(_JSON_WORDS))
    tokens = lines.series().str.extract_all(_TOKEN)
    json_lines = tokens.list.eval(json_token).list.join("")
    return Lines(json_lines.str.join("\n").cast(pl.Binary).item() + b"\n")
