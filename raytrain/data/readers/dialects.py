"""Finds a delimited file's separator and header, or the order of its columns if it has none."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from raytrain.data.readers.columns import Roles, count_meant_roles, count_usual_roles, plain
from raytrain.data.readers.delimited import Delimited
from raytrain.data.readers.lines import Layout, Lines
from raytrain.data.schema import NoReviewsError
from raytrain.errors import RaytrainError, argument
from raytrain.io.progress import say

_SYNTAX = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_SAMPLE_ROWS = 200
_TITLE_ROWS = 30
_COLUMN_LIMIT = 10_000

_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?")
_SMALL_NUMBER = re.compile(r"[-+]?(\d{1,2}|100)([.,]\d*)?([eE][-+]?0+)?")
_TIME = re.compile(r"\d[-+\d\s.,:/eETZ]{6,}")
_AMAZON_USER = re.compile(r"A[0-9A-Z]{8,}(_\d+)*")
# An ASIN or an ISBN, whose leading zeros a spreadsheet may have stripped.
_AMAZON_ITEM = re.compile(r"B[0-9A-Z]{9}|\d{1,9}[\dX]")

# The (prefix, first number) with which pandas, Spark, Polars, DuckDB and R name unnamed columns.
_NUMBERINGS = (("", 0), ("_c", 0), ("column_", 1), ("column", 0), ("V", 1), ("X", 1))
_INDEX_NAMES = ("", "Unnamed: 0", "index")


@dataclass(frozen=True)
class _SplitLines:
    """The first rows of a file that are not blank, as one separator would split them."""

    separator: str
    rows: list[list[str]]
    line_numbers: list[int]

    @classmethod
    def of(cls, lines: Lines, separator: str) -> "_SplitLines":
        """Split the first of `lines` at `separator`."""
        parser = Delimited(separator)
        records = parser.split(lines.data)
        is_usable = ~records.is_blank & (records.widths <= _COLUMN_LIMIT)
        chosen = np.flatnonzero(is_usable)[:_SAMPLE_ROWS]
        starts = records.first_fields[chosen]
        stops = starts + records.widths[chosen]
        cells = parser.cells(records, np.arange(stops.max(initial=0))).to_list()
        rows = [cells[start:stop] for start, stop in zip(starts, stops, strict=True)]
        return cls(separator, rows, records.line_numbers[chosen].tolist())

    @property
    def width(self) -> int:
        """The commonest number of fields in a row."""
        if not self.rows:
            return 0
        [(width, _)] = Counter(map(len, self.rows)).most_common(1)
        return width

    @property
    def full_rows(self) -> list[list[str]]:
        """The rows of that width, without titles, which a spreadsheet pads with separators."""
        width = self.width
        return [row for row in self.rows if len(row) == width and any(row[1:])]


def recognise(
    source: str, lines: Lines, first_line: int, given: Mapping[str, str], roles: Roles
) -> Layout | None:
    """Return the layout of a delimited file that starts with `lines`, or None if it isn't one.

    `first_line` is the number of the first of them in the file, for messages.
    """
    samples = [_SplitLines.of(lines, separator) for separator in _SYNTAX]
    given_names = {plain(name) for name in given.values() if name and not name.isdigit()}

    named_header = _find_named_header(samples, given_names)
    if named_header:
        sample, index = named_header
        if index:
            line = first_line + sample.line_numbers[index]
            say(f"{source}: the header is on line {line}; the lines above it are not read")
        return _with_header(lines, sample, index)

    sample = max(samples, key=_regularity)
    rows = sample.full_rows
    if sample.width < 2 or 2 * len(rows) < len(sample.rows):
        return None
    index = sample.rows.index(rows[0])
    shown = repr(sample.separator.join(rows[0])[:80])
    has_known_name = _count_known_names(rows[0], given_names) > 0
    if not has_known_name and _is_numbered_header(rows[0]):
        say(f"{source}: {shown} is taken for a header; positions count its columns from 1")
        return _with_numbered_header(source, sample, index, given, roles)
    if has_known_name or _has_words_over_numbers(rows, roles):
        if any(name.isdigit() for name in given.values()):
            say(f"{source}: {shown} is taken for a header")
        return _with_header(lines, sample, index)

    columns = _by_position(rows)
    implied = _implied_roles(source, columns, given, roles)
    names = tuple(columns)
    syntax = f"{_SYNTAX[sample.separator]}, no header"
    return Layout(Delimited(sample.separator, names), "table", syntax, names, implied=implied)


def are_amazon_ids(users: Sequence[str], items: Sequence[str]) -> bool:
    """Return whether `users` look like Amazon's reviewer ids and `items` like its products'."""
    return _mostly(_AMAZON_USER, users) and _mostly(_AMAZON_ITEM, items)


def _mostly(pattern: re.Pattern[str], values: Sequence[str]) -> bool:
    matches = sum(pattern.fullmatch(value) is not None for value in values)
    return matches > 0 and matches >= 0.8 * len(values)


def _regularity(sample: _SplitLines) -> tuple[int, int]:
    """Rank separators by the number of rows that they split alike, then by the rows' width."""
    regular_rows = len(sample.full_rows) if sample.width > 1 else 0
    return regular_rows, sample.width


def _count_known_names(row: Sequence[str], given_names: set[str]) -> int:
    others = [name for name in row if plain(name) not in given_names]
    return count_usual_roles(others) + len(given_names.intersection(map(plain, row)))


def _find_named_header(
    samples: Sequence[_SplitLines], given_names: set[str]
) -> tuple[_SplitLines, int] | None:
    """Return the sample and index of the row that names the most roles, if it names two."""
    candidates = [
        (sample, index) for sample in samples for index in range(len(sample.rows[:_TITLE_ROWS]))
    ]
    rows = [sample.rows[index] for sample, index in candidates]
    counts = [_count_known_names(row, given_names) for row in rows]
    if max(counts, default=0) < 2:
        counts = [count_meant_roles(row) for row in rows]
    if max(counts, default=0) < 2:
        return None
    return candidates[counts.index(max(counts))]


def _is_numbered_header(row: Sequence[str]) -> bool:
    """Return whether `row` is like `0,1,2` or `V1,V2,V3`, perhaps after an index column."""
    names = list(row[1:] if row[0] in _INDEX_NAMES else row)
    for prefix, first in _NUMBERINGS:
        numbered = [f"{prefix}{first + position}" for position in range(len(names))]
        if len(names) >= 2 and names == numbered:
            return True
    return False


def _has_words_over_numbers(rows: list[list[str]], roles: Roles) -> bool:
    """Return whether the first row has no digits where the other rows have numbers."""
    first, *others = rows
    above_numbers = [
        cell
        for column, cell in enumerate(first)
        if _mostly(_NUMBER, [row[column] for row in others])
    ]
    if not above_numbers:
        return False
    # Among PAIRS, a column of numbers is ids, and one id may well be a word.
    telling_cells = above_numbers if "rating" in roles.required else first
    return not any(re.search(r"\d", cell) for cell in telling_cells)


def _with_header(lines: Lines, sample: _SplitLines, index: int) -> Layout:
    header = sample.rows[index]
    while len(header) > max(1, sample.width) and not header[-1]:
        header = header[:-1]
    names = []
    seen: Counter[str] = Counter()
    for position, name in enumerate(header, 1):
        # Spaces keep a repeated name apart, so that it still counts as a rival for its role.
        names.append(name + " " * seen[name] if name else str(position))
        seen[name] += 1
    start = int(lines.bounds[sample.line_numbers[index]])
    # Amazon's own TSV has quotes as plain characters.
    is_amazon_tsv = lines.data.startswith(b"marketplace\t", start)
    parser = Delimited(sample.separator, tuple(names), quoted=not is_amazon_tsv)
    end = parser.next_record(lines.data, start) or len(lines.data)
    header_lines = int(np.searchsorted(lines.bounds, end))
    return Layout(parser, "table", _SYNTAX[sample.separator], names, header_lines)


def _with_numbered_header(
    source: str, sample: _SplitLines, index: int, given: Mapping[str, str], roles: Roles
) -> Layout:
    """Lay out a file as if it had no header, as its header's numbers would clash with positions."""
    header, *rows = sample.full_rows
    if not rows:
        raise NoReviewsError(f"{source} has no rows")
    columns = _by_position(rows)
    names = tuple(columns)
    if header[0] in _INDEX_NAMES:
        row_numbers = columns.pop("1")
        counts_rows = len(set(row_numbers)) == len(rows) and _mostly(_NUMBER, row_numbers)
        if counts_rows and "1" in given.values():
            raise RaytrainError(
                f"{source}: column 1 is the table's index, which only numbers the rows; the "
                f"others start at 2, as in {argument('columns', {'user': 2, 'item': 3})}"
            )
    implied = _implied_roles(source, columns, given, roles)
    syntax = f"{_SYNTAX[sample.separator]}, numbered header"
    header_lines = sample.line_numbers[index] + 1
    return Layout(Delimited(sample.separator, names), "table", syntax, names, header_lines, implied)


def _by_position(rows: list[list[str]]) -> dict[str, Sequence[str]]:
    """Return the columns of `rows`, each named by its position from 1."""
    columns = zip(*rows, strict=True)
    return {str(position): values for position, values in enumerate(columns, 1)}


def _implied_roles(
    source: str, columns: Mapping[str, Sequence[str]], given: Mapping[str, str], roles: Roles
) -> dict[str, str]:
    """Return role -> column for the roles that were not `given`, in a file without names.

    Ratings-only files hold two ids, in an order that depends on the year of the dump, then a
    rating and perhaps a time.
    """
    names = list(columns)
    free_ids = [name for name in names[:2] if name not in given.values()]
    free_others = [name for name in names[2:] if name not in given.values()]
    implied = _implied_ids(columns, free_ids, given, roles)
    for role, pattern in (("rating", _SMALL_NUMBER), ("time", _TIME)):
        fitting = [name for name in free_others if _mostly(pattern, columns[name])]
        if len(fitting) == 1 and role not in given:
            implied[role] = fitting[0]
            free_others.remove(fitting[0])

    missing = [role for role in roles.required if role not in given and role not in implied]
    if missing:
        first_row = ", ".join(columns[name][0][:30] for name in names[:8])
        example = {role: int(names[0]) + roles.required.index(role) for role in missing}
        raise RaytrainError(
            f"{source} has no header with names, and its values do not show which column is the "
            f"{' and which the '.join(missing)} (it begins {first_row!r}); give their positions, "
            f"such as {argument('columns', example)}"
        )
    return implied


def _implied_ids(
    columns: Mapping[str, Sequence[str]], free: list[str], given: Mapping[str, str], roles: Roles
) -> dict[str, str]:
    unplaced = [role for role in ("user", "item") if role not in given]
    if len(free) != len(unplaced):
        return {}
    if len(free) < 2:
        return dict(zip(unplaced, free, strict=True))
    first, second = free
    if are_amazon_ids(columns[second], columns[first]):
        return {"user": second, "item": first}
    # In PAIRS, the user is documented to come first.
    if are_amazon_ids(columns[first], columns[second]) or "rating" not in roles.required:
        return {"user": first, "item": second}
    return {}
