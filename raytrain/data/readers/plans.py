"""Converts a source's columns into reviews: filters, conversions and reasons to skip a row."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from raytrain.data.readers import damaged_ids, formulas
from raytrain.data.readers.aspects import ASPECTS, to_aspects
from raytrain.data.readers.options import Condition
from raytrain.data.readers.times import TimeFormat, to_milliseconds
from raytrain.data.schema import (
    CONTENT_CHARACTERS,
    POSITION,
    PROBLEM,
    SCHEMA,
    SKIPPED_SCHEMA,
    ReviewBatch,
)
from raytrain.errors import RaytrainError, argument

ANONYMOUS = "the reviewer is anonymous"
SPREADSHEET_ERROR = "a spreadsheet has replaced the id by an error"
ORDINARY_REASONS = frozenset({ANONYMOUS, SPREADSHEET_ERROR})
"""Reasons for skipping a row that do not count towards a file being broken."""

NOT_A_NUMBER = "the rating is not a number"
NEW_USER = "new"

Describe = Callable[[pl.Series], tuple[pl.Series, pl.Series]]
"""Maps rows' POSITIONs to their places in the file and their content."""

Faults = list[tuple[str, pl.Series]]
"""Reasons to skip a row, each with a mask of the rows that it applies to."""

# The value and type of each role that a source may lack.
_DEFAULTS: dict[str, tuple[object, pl.DataType]] = {
    "user": (NEW_USER, pl.String()),
    "rating": (0.0, pl.Float32()),
    "time": (None, pl.Int64()),
    "text": (None, pl.String()),
    "split": (None, pl.String()),
    "aspects": (None, ASPECTS),
}


@dataclass(frozen=True)
class ReadPlan:
    """How to turn the rows of one source into reviews. All of its pieces share one plan."""

    source: str
    format: str
    columns: dict[str, str]
    """Role -> column."""
    late_columns: dict[str, tuple[str, ...]]
    """Role -> the fields in which it may turn up, in a JSON file whose first records lack it."""
    conditions: tuple[Condition, ...]
    items: pl.Series | None
    """The businesses that `where` selects."""
    has_guarded_ids: bool
    """Whether ids may start with the apostrophe that `formulas.guard` adds."""
    is_pairs: bool
    """Whether the rows are pairs to predict, among which a placeholder user is merely unknown."""
    time_format: TimeFormat
    time_is_guessed: bool
    """Whether the time column was found by a guess. An unreadable time then costs no review."""

    @property
    def needed(self) -> list[str]:
        """The columns to read from the source, each once."""
        names = list(self.columns.values())
        for late_names in self.late_columns.values():
            names += late_names
        names += [condition.column for condition in self.conditions]
        return list(dict.fromkeys(names))

    def identity(self) -> str:
        """Return what the plan took from outside its source and the options: the businesses."""
        return "" if self.items is None else digest_of(self.items.to_frame())

    def batch(self, rows: pl.DataFrame, describe: Describe) -> ReviewBatch:
        """Filter and convert `rows`, which hold the needed columns, POSITION and PROBLEM."""
        selected = self._select(rows)
        values, problems = self.convert(selected)
        is_skipped = problems.is_not_null()
        skipped = SKIPPED_SCHEMA.empty_table()
        if is_skipped.any():
            places, contents = describe(selected[POSITION].filter(is_skipped))
            skipped = self._skipped_table(places, problems.drop_nulls(), contents)
            values = values.filter(~is_skipped)
        reviews = values.with_columns(place=pl.int_range(pl.len(), dtype=pl.Int64))
        table = reviews.select(SCHEMA.names).to_arrow().cast(SCHEMA)
        return ReviewBatch(table, skipped, filtered=len(rows) - len(selected))

    def convert(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        """Return a column for each role, and for each row the reason to skip it, or null."""
        values: dict[str, pl.Series] = {}
        faults: Faults = []
        for role in ("user", "item"):
            if role in self.columns:
                values[role] = self.id_cells(rows, role)
                faults += self._id_faults(role, values[role], rows[PROBLEM])

        ratings = self._cells(rows, "rating")
        if ratings is not None:
            values["rating"] = self._numbers(ratings)
            faults.append(("no rating", _is_empty(ratings)))
            faults.append((NOT_A_NUMBER, ~values["rating"].is_finite().fill_null(False)))

        times = self.time_cells(rows)
        if times is not None:
            values["time"], is_unreadable = to_milliseconds(times, self.time_format)
            if not self.time_is_guessed:
                faults.append(("the time cannot be read", is_unreadable))

        aspects = self._cells(rows, "aspects")
        if aspects is not None:
            values["aspects"], is_unreadable = to_aspects(aspects)
            faults.append(("the aspects are not a list of aspect and sentiment", is_unreadable))

        for role in ("text", "split"):
            cells = self._cells(rows, role)
            if cells is not None:
                values[role] = _null_if_empty(self._strings(cells))

        defaults = {role: pl.lit(*_DEFAULTS[role]) for role in _DEFAULTS if role not in values}
        return pl.DataFrame(values).with_columns(**defaults), _first_reasons(rows, faults)

    def id_cells(self, rows: pl.DataFrame, role: str) -> pl.Series:
        """Return the users or the items as strings, with null for an empty cell."""
        cells = _column(rows, self.columns[role])
        if cells.dtype.is_float():
            damaged_ids.refuse_rounded_floats(self.source, role, cells)
        strings = _null_if_empty(self._strings(cells))
        return formulas.unguard(strings) if self.has_guarded_ids else strings

    def time_cells(self, rows: pl.DataFrame) -> pl.Series | None:
        """Return the times as dates, integers or strings, or None if the rows have no times."""
        cells = self._cells(rows, "time")
        if cells is None or cells.dtype in (pl.Date, pl.Datetime) or cells.dtype.is_integer():
            return cells
        return self._strings(cells)

    def _select(self, rows: pl.DataFrame) -> pl.DataFrame:
        # A broken row's domain is unknown, so it stays, to be counted as broken.
        is_broken = pl.col(PROBLEM).is_not_null()
        for condition in self.conditions:
            cells = self._strings(_column(rows, condition.column))
            rows = rows.filter(is_broken | condition.holds(cells))
        if self.items is not None:
            is_chosen = self.id_cells(rows, "item").is_in(self.items.implode()).fill_null(True)
            rows = rows.filter(is_broken | is_chosen)
        return rows

    def _id_faults(self, role: str, cells: pl.Series, problems: pl.Series) -> Faults:
        faults = [(f"no {role}", cells.is_null())]
        if damaged_ids.any_is_suspect(cells):
            damaged_ids.refuse_rounded_text(self.source, role, cells.filter(problems.is_null()))
            faults.append((SPREADSHEET_ERROR, damaged_ids.is_spreadsheet_error(cells)))
            if role == "user" and not self.is_pairs:
                faults.append((ANONYMOUS, damaged_ids.is_placeholder(cells)))
        return faults

    def _skipped_table(
        self, places: pl.Series, reasons: pl.Series, contents: pl.Series
    ) -> pa.Table:
        columns = {
            "file": pl.repeat(self.source, len(places), eager=True),
            "place": places,
            "reason": reasons,
            "content": contents.str.head(CONTENT_CHARACTERS),
        }
        return pl.DataFrame(columns).to_arrow().cast(SKIPPED_SCHEMA)

    def _cells(self, rows: pl.DataFrame, role: str) -> pl.Series | None:
        if role in self.columns:
            return _column(rows, self.columns[role])
        late_names = self.late_columns.get(role, ())
        present = [_column(rows, name) for name in late_names if rows[name].count()]
        if not present:
            return None
        return pl.select(pl.coalesce(present)).to_series()

    def _numbers(self, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            return cells.cast(pl.Float32, strict=False)
        strings = self._strings(cells)
        numbers = strings.cast(pl.Float32, strict=False)
        if not numbers.has_nulls():
            return numbers
        strings = strings.str.normalize("NFKC").str.strip_chars()
        # A comma before three digits may separate thousands, so it is left unread.
        strings = strings.str.replace(r",(\d{1,2}|\d{4,})$", ".${1}")
        return strings.cast(pl.Float32, strict=False)

    def _strings(self, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_float():
            # pandas turns whole numbers into floats when one of them is missing.
            return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        try:
            return cells.cast(pl.String)
        except pl.exceptions.PolarsError:
            raise RaytrainError(
                f"{self.source}: column {cells.name} holds {cells.dtype} where text or numbers "
                f"are expected; choose another with {argument('columns', {'ROLE': 'NAME'})}"
            ) from None


def digest_of(rows: pl.DataFrame) -> str:
    """Return a digest of a table's columns, and of its rows in their order."""
    state = hashlib.sha256(str(rows.schema).encode())
    for column in rows:
        if column.dtype.is_nested() and "Categorical" in str(column.dtype):
            # Polars would hash the codes of these categories, and not their text.
            column = column.to_frame().to_struct().struct.json_encode()
        state.update(column.hash().to_numpy().tobytes())
    return state.hexdigest()


def _first_reasons(rows: pl.DataFrame, faults: Faults) -> pl.Series:
    """Return each row's reason to be skipped: the parser's, then an ordinary one, then another."""
    ordered = sorted(faults, key=lambda fault: fault[0] not in ORDINARY_REASONS)
    reasons = [pl.when(mask).then(pl.lit(reason)) for reason, mask in ordered if mask.any()]
    if not reasons:
        return rows[PROBLEM]
    return rows.select(pl.coalesce(PROBLEM, *reasons)).to_series()


def _column(rows: pl.DataFrame, name: str) -> pl.Series:
    return rows[name].alias(repr(name))  # Polars would take a name such as * for a pattern.


def _is_empty(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return (cells == "").fill_null(True)
    return cells.is_null()


def _null_if_empty(strings: pl.Series) -> pl.Series:
    is_empty = strings == ""
    if not is_empty.any():
        return strings
    return strings.set(is_empty.fill_null(False), None)
