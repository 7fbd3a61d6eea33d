"""Finds the separator and the header of a delimited file, or the order of its columns when it has no header."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from raytrain.errors import RaytrainError
from raytrain.formats.columns import Need, plain, roles_among
from raytrain.formats.delimited import Delimited
from raytrain.formats.lines import Layout, Lines
from raytrain.progress import say

_SYNTAX = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_SAMPLE_ROWS, _TITLE_ROWS, _COLUMN_LIMIT = 200, 30, 10_000
_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?")
_SMALL_NUMBER = re.compile(r"[-+]?(\d{1,2}|100)([.,]\d*)?([eE][-+]?0+)?")
_TIME = re.compile(r"\d[-+\d\s.,:/eETZ]{6,}")
_AMAZON_USER = re.compile(r"A[0-9A-Z]{8,}(_\d+)*")
_AMAZON_ITEM = re.compile(
    r"B[0-9A-Z]{9}|\d{1,9}[\dX]"
)  # A spreadsheet strips an ISBN's leading zeros.


@dataclass(frozen=True)
class _Sample:
    """The first rows of a file, as one separator would cut them."""

    separator: str
    rows: list[list[str]]
    line_numbers: list[int]

    @classmethod
    def of(cls, lines: Lines, separator: str) -> "_Sample":
        parser = Delimited(separator)
        records = parser.split(lines.data)
        chosen = np.flatnonzero(~records.is_blank & (records.widths <= _COLUMN_LIMIT))[
            :_SAMPLE_ROWS
        ]
        stop = (records.firsts + records.widths)[chosen].max(initial=0)
        cells = parser.cells(records, np.arange(stop)).to_list()
        rows = [
            cells[records.firsts[row] : records.firsts[row] + records.widths[row]] for row in chosen
        ]
        return cls(separator, rows, records.line_numbers[chosen].tolist())

    @property
    def width(self) -> int:
        return Counter(map(len, self.rows)).most_common(1)[0][0] if self.rows else 0

    @property
    def full_rows(self) -> list[list[str]]:
        """Without titles, which a spreadsheet pads with separators."""
        width = self.width
        return [row for row in self.rows if len(row) == width and any(row[1:])]


def recognise(source: str, lines: Lines, given: Mapping[str, str], need: Need) -> Layout | None:
    samples = [_Sample.of(lines, separator) for separator in _SYNTAX]
    asked = {plain(name) for name in given.values() if name and not name.isdigit()}

    def known_names(row: list[str]) -> int:
        return roles_among([name for name in row if plain(name) not in asked]) + len(
            asked & set(map(plain, row))
        )

    tops = [
        (sample, index, row)
        for sample in samples
        for index, row in enumerate(sample.rows[:_TITLE_ROWS])
    ]
    if not tops:
        return None
    sample, index, row = max(tops, key=lambda top: known_names(top[2]))
    if known_names(row) >= 2:
        if index:
            say(
                f"{source}: the header is on line {sample.line_numbers[index] + 1}; the lines above it are not read"
            )
        return _with_header(lines, sample, index)
    sample = max(
        samples, key=lambda sample: (len(sample.full_rows) * (sample.width > 1), sample.width)
    )
    rows = sample.full_rows
    if sample.width < 2 or 2 * len(rows) < len(sample.rows):
        return None
    if known_names(rows[0]) or _has_words_over_numbers(rows, need):
        if any(name.isdigit() for name in given.values()):
            say(f"{source}: {sample.separator.join(rows[0])[:80]!r} is taken for a header")
        return _with_header(lines, sample, sample.rows.index(rows[0]))
    names = tuple(str(position + 1) for position in range(sample.width))
    implied = _order(source, dict(zip(names, zip(*rows, strict=True), strict=True)), given, need)
    syntax = f"{_SYNTAX[sample.separator]}, no header"
    return Layout(Delimited(sample.separator, names), "table", syntax, names, implied=implied)


def are_amazon_ids(users: Sequence[str], items: Sequence[str]) -> bool:
    return _mostly(_AMAZON_USER, users) and _mostly(_AMAZON_ITEM, items)


def _mostly(pattern: re.Pattern[str], values: Sequence[str]) -> bool:
    return bool(values) and sum(bool(pattern.fullmatch(value)) for value in values) >= 0.8 * len(
        values
    )


def _has_words_over_numbers(rows: list[list[str]], need: Need) -> bool:
    first, *others = rows
    tops = [
        top for column, top in enumerate(first) if _mostly(_NUMBER, [row[column] for row in others])
    ]
    # Among PAIRS, a column of numbers is ids, and one id may well be a word.
    return bool(tops) and not any(
        re.search(r"\d", top) for top in (tops if "rating" in need.required else first)
    )


def _with_header(lines: Lines, sample: _Sample, index: int) -> Layout:
    header = sample.rows[index]
    while len(header) > max(1, sample.width) and not header[-1]:
        header = header[:-1]
    names: list[str] = []
    for position, name in enumerate(header, 1):
        # A repeated name is kept apart by spaces, so that it still counts as a rival for its role.
        names.append(
            (name or str(position)) + " " * header[: position - 1].count(name) * bool(name)
        )
    start = int(lines.bounds[sample.line_numbers[index]])
    # Amazon's own TSV has quotes as plain characters.
    parser = Delimited(
        sample.separator, tuple(names), quoted=not lines.data.startswith(b"marketplace\t", start)
    )
    end = parser.next_record(lines.data, start) or len(lines.data)
    return Layout(parser, "table", _SYNTAX[sample.separator], names, end)


def _order(
    source: str, columns: Mapping[str, Sequence[str]], given: Mapping[str, str], need: Need
) -> dict[str, str]:
    """Ratings-only files hold two ids, in an order that depends on the year, then a rating and perhaps a time."""
    implied: dict[str, str] = {}
    free = [name for name in columns if name not in given.values()]
    ids = [name for name in free if name in ("1", "2")]
    unplaced = [role for role in ("user", "item") if role not in given]
    if len(ids) == 1 and len(unplaced) == 1:
        implied[unplaced[0]] = ids[0]
    elif len(ids) == 2 and len(unplaced) == 2:
        for user, item in (ids, ids[::-1]):
            if are_amazon_ids(columns[user], columns[item]):
                implied = {"user": user, "item": item}
        if not implied and "rating" not in need.required:  # PAIRS has a stated order.
            implied = {"user": "1", "item": "2"}
    for role, pattern in (("rating", _SMALL_NUMBER), ("time", _TIME)):
        fitting = [name for name in free if name not in ids and _mostly(pattern, columns[name])]
        if len(fitting) == 1 and role not in given:
            implied[role] = fitting[0]
            free.remove(fitting[0])
    if missing := [role for role in need.required if role not in given and role not in implied]:
        first_row = ", ".join(values[0][:30] for values in list(columns.values())[:8])
        example = " ".join(f"--column {role}={need.required.index(role) + 1}" for role in missing)
        raise RaytrainError(
            f"{source} has no header, and its values do not show which column is the {' and which the '.join(missing)}"
            f" (it begins {first_row!r}); give their positions, such as {example}"
        )
    return implied
