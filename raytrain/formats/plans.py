"""How a source's columns become reviews: conversions, filters, and the reasons for skipping a row."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from raytrain.errors import RaytrainError
from raytrain.formats import formulas
from raytrain.formats.aspects import ASPECTS, to_aspects
from raytrain.formats.options import Condition
from raytrain.formats.schema import (
    CONTENT_CHARACTERS,
    POSITION,
    PROBLEM,
    SCHEMA,
    SKIPPED_SCHEMA,
    Batch,
)
from raytrain.formats.times import to_milliseconds

ANONYMOUS = "the reviewer is anonymous"
SPREADSHEET_ERROR = "a spreadsheet has replaced the id by an error"
ORDINARY_REASONS = frozenset({ANONYMOUS, SPREADSHEET_ERROR})
"""Reasons for skipping a row that do not count towards a file being broken."""
NOT_A_NUMBER = "the rating is not a number"
NEW_USER = "new"

Describe = Callable[[list[int]], tuple[list[str], list[str]]]
"""From rows' positions in a piece to their places in the file and their content."""


@dataclass(frozen=True)
class Plan:
    source: str
    format: str
    columns: dict[str, str]
    late_columns: dict[str, tuple[str, ...]]
    """Where an optional role may turn up in a JSON file whose head lacks it."""
    conditions: tuple[Condition, ...]
    items: pl.Series | None
    """The businesses that `where` selects."""
    time_formats: tuple[str, ...]
    has_guarded_ids: bool
    anonymous_user: str | None

    @property
    def needed(self) -> list[str]:
        late = [name for names in self.late_columns.values() for name in names]
        return list(
            dict.fromkeys(
                [*self.columns.values(), *late, *(each.column for each in self.conditions)]
            )
        )

    def batch(self, rows: pl.DataFrame, describe: Describe) -> Batch:
        """`rows` holds the needed columns, POSITION and PROBLEM."""
        rows, total = self._select(rows), len(rows)
        values, problems = self.convert(rows)
        is_sound = problems.is_null()
        skipped = SKIPPED_SCHEMA.empty_table()
        if not is_sound.all():
            places, contents = describe(rows[POSITION].filter(~is_sound).to_list())
            cut = [content[:CONTENT_CHARACTERS] for content in contents]
            skipped = pa.table(
                [[self.source] * len(cut), places, problems.drop_nulls().to_list(), cut],
                SKIPPED_SCHEMA,
            )
            values = values.filter(is_sound)
        reviews = values.with_columns(place=pl.int_range(pl.len(), dtype=pl.Int64)).select(
            SCHEMA.names
        )
        return Batch(reviews.to_arrow().cast(SCHEMA), skipped, filtered=total - len(rows))

    def time_cells(self, rows: pl.DataFrame) -> pl.Series | None:
        """The times as dates or as text, if there are any."""
        cells = self._cells(rows, "time")
        return (
            cells if cells is None or cells.dtype in (pl.Date, pl.Datetime) else self._text(cells)
        )

    def _select(self, rows: pl.DataFrame) -> pl.DataFrame:
        # A broken row's domain is unknown, so it stays, to be counted as broken.
        for condition in self.conditions:
            rows = rows.filter(
                condition.holds(self._text(_column(rows, condition.column)))
                | rows[PROBLEM].is_not_null()
            )
        if self.items is not None:
            is_chosen = self._id(rows, "item").is_in(self.items.implode()).fill_null(True)
            rows = rows.filter(is_chosen | rows[PROBLEM].is_not_null())
        return rows

    def convert(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        """Each role's values, and for each row the reason to skip it, if any."""
        values = {
            "user": pl.lit(NEW_USER),
            "rating": pl.lit(0.0, pl.Float32),
            "time": pl.lit(None, pl.Int64),
            "text": pl.lit(None, pl.String),
            "split": pl.lit(None, pl.String),
            "aspects": pl.lit(None, ASPECTS),
        }
        found: dict[str, pl.Series] = {}
        faults: dict[str, pl.Series] = {}
        for role in ("user", "item"):
            if role in self.columns:
                found[role] = self._id(rows, role)
                faults[f"no {role}"] = found[role].is_null()
                # Ids that differ only in undecodable bytes would become one.
                faults[f"the {role} is not UTF-8 text"] = found[role].str.contains(
                    "\ufffd", literal=True
                )
        if (cells := self._cells(rows, "rating")) is not None:
            found["rating"] = self._number(cells)
            faults["no rating"] = cells.is_null() | (
                cells == "" if cells.dtype == pl.String else False
            )
            faults[NOT_A_NUMBER] = ~found["rating"].is_finite().fill_null(False)
            if self.anonymous_user and "user" in found:
                faults[ANONYMOUS] = found["user"] == self.anonymous_user
        if (cells := self.time_cells(rows)) is not None:
            found["time"], faults["the time cannot be read"] = to_milliseconds(
                cells, self.time_formats
            )
        if (cells := self._cells(rows, "aspects")) is not None:
            found["aspects"], faults["the aspects are not a list of aspect and sentiment"] = (
                to_aspects(cells)
            )
        for role in ("text", "split"):
            if (cells := self._cells(rows, role)) is not None:
                found[role] = _null_if_empty(self._text(cells))
        reasons = [
            pl.when(fault).then(pl.lit(reason)) for reason, fault in faults.items() if fault.any()
        ]
        absent = {role: value for role, value in values.items() if role not in found}
        return pl.DataFrame(found).with_columns(**absent), rows.select(
            pl.coalesce(PROBLEM, *reasons)
        ).to_series()

    def _cells(self, rows: pl.DataFrame, role: str) -> pl.Series | None:
        names = [self.columns[role]] if role in self.columns else self.late_columns.get(role, ())
        present = [
            _column(rows, name) for name in names if role in self.columns or rows[name].count()
        ]
        return (
            pl.select(pl.coalesce(present)).to_series()
            if len(present) > 1
            else next(iter(present), None)
        )

    def _id(self, rows: pl.DataFrame, role: str) -> pl.Series:
        ids = _null_if_empty(self._text(_column(rows, self.columns[role])))
        return formulas.unguard(ids) if self.has_guarded_ids else ids

    def _number(self, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            return cells.cast(pl.Float32, strict=False)
        text = self._text(cells)
        numbers = text.cast(pl.Float32, strict=False)
        if numbers.has_nulls():
            # A comma before three digits may separate thousands, so it is left unread.
            text = (
                text.str.normalize("NFKC")
                .str.strip_chars()
                .str.replace(r",(\d{1,2}|\d{4,})$", ".${1}")
            )
            numbers = text.cast(pl.Float32, strict=False)
        return numbers

    def _text(self, cells: pl.Series) -> pl.Series:
        try:
            if (
                cells.dtype.is_float()
            ):  # pandas turns whole numbers into floats when one is missing.
                return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
            return cells.cast(pl.String)
        except pl.exceptions.PolarsError:
            raise RaytrainError(
                f"{self.source}: column {cells.name} holds {cells.dtype} where text or numbers are expected; "
                "choose another with --column ROLE=NAME"
            ) from None


def _column(rows: pl.DataFrame, name: str) -> pl.Series:
    return rows[name].alias(repr(name))  # Polars would take a name such as * for a pattern.


def _null_if_empty(text: pl.Series) -> pl.Series:
    is_empty = (text == "").fill_null(False)
    return text.set(is_empty, None) if is_empty.any() else text
