"""What a user can say about how files are read."""

import codecs
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from pydantic import Field, field_validator

from raytrain.config import Settings, suggestion
from raytrain.io.paths import StoragePath

ROLES = ("user", "item", "rating", "time", "text", "aspects", "split")
# Which column has which role: {"rating": "Score"}, ["rating=Score"], or a column's number.
Columns = Mapping[str, str | int] | Sequence[str] | str | None
# Which rows to keep: {"city": "Tampa"}, {"city": ["Tampa", "Reno"]} or ["city!=Tampa"].
Filter = str | Sequence[str] | Mapping[str, Any] | None


@dataclass(frozen=True)
class Condition:
    """Keeps the rows whose `column` has one of `values`, or with `negated` none of them."""

    column: str
    values: tuple[str, ...]
    negated: bool

    def __str__(self) -> str:
        operator = "!=" if self.negated else "="
        return f"{self.column}{operator}{' or '.join(self.values)}"

    def holds(self, cells: pl.Series) -> pl.Series:
        """Return whether each of the column's cells, as text, meets the condition."""
        wanted = _comparable(pl.Series(self.values))
        is_listed = _comparable(cells).is_in(wanted.to_list())
        return ~is_listed if self.negated else is_listed


def _comparable(cells: pl.Series) -> pl.Series:
    """Remove what doesn't matter in a comparison: spaces around, case, and the .0 of 7.0."""
    plain = cells.fill_null("").str.strip_chars().str.to_lowercase().str.normalize("NFC")
    return plain.str.replace(r"^(-?\d+)\.0+$", "${1}")


class ReadOptions(Settings):
    """The settings that `inspect` and `prepare` share."""

    columns: dict[str, str] = Field(default_factory=dict)
    """Role -> a column's name, or its position from 1. "" leaves an optional role unread."""
    where: tuple[str, ...] = ()
    """`COLUMN=VALUE` or `COLUMN!=VALUE`. A row needs one of the values given for each column."""
    business: str | None = None
    """Yelp's business file, in which `where` finds the columns that reviews lack."""
    time_format: str | None = None
    """A strptime format, for dates that are ambiguous or unusual."""
    encoding: str | None = None
    """The codec of text files, under Python's own name for it. None means UTF-8."""

    @field_validator("columns", mode="before")
    @classmethod
    def _read_columns(cls, given: Any) -> Any:
        if given is None:
            return {}
        if isinstance(given, str):
            given = [given]
        if isinstance(given, list | tuple):
            if not all("=" in str(entry) for entry in given):
                raise ValueError("write ROLE=COLUMN, such as rating=Score")
            given = dict(str(entry).split("=", 1) for entry in given)
        if not isinstance(given, Mapping):
            return given  # pydantic reports the wrong type.
        columns = {str(role).strip().lower(): str(name) for role, name in given.items()}
        for role in columns:
            if role not in ROLES:
                raise ValueError(f"there is no role {role!r}{suggestion(role, list(ROLES))}")
        return columns

    @field_validator("where", mode="before")
    @classmethod
    def _read_where(cls, given: Any) -> Any:
        if isinstance(given, str):
            return [given]
        if not isinstance(given, Mapping):
            return given or ()
        entries = []
        for column, wanted in given.items():
            values = wanted if isinstance(wanted, list | tuple) else [wanted]
            entries += [f"{column}={value}" for value in values]
        return entries

    @field_validator("where")
    @classmethod
    def _check_where(cls, where: tuple[str, ...]) -> tuple[str, ...]:
        for entry in where:
            column, equals_sign, _ = entry.partition("=")
            if not equals_sign or not column.strip("! "):
                raise ValueError(
                    "write COLUMN=VALUE or COLUMN!=VALUE, such as category=Restaurants"
                )
        return where

    @field_validator("business", mode="before")
    @classmethod
    def _read_business(cls, given: Any) -> Any:
        return str(given) if isinstance(given, os.PathLike | StoragePath) else given

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        if encoding is None:
            return None
        try:
            # Unlike the lookup, this refuses codecs such as base64 that don't decode to text.
            "a".encode(encoding).decode(encoding)
        except (LookupError, ValueError):
            raise ValueError(
                "this is not a text encoding; common ones are cp1252, latin-1 and utf-16"
            ) from None
        return codecs.lookup(encoding).name

    @property
    def conditions(self) -> list[Condition]:
        """`where`, with one condition for all the values of each column and operator."""
        grouped: dict[tuple[str, bool], list[str]] = {}
        for entry in self.where:
            left_side, _, value = entry.partition("=")
            column = left_side.removesuffix("!").strip()
            negated = left_side.endswith("!")
            grouped.setdefault((column, negated), []).append(value)
        return [
            Condition(column, tuple(values), negated)
            for (column, negated), values in grouped.items()
        ]
