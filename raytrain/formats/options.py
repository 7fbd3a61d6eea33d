"""What a user can say about how files are read."""

import codecs
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl
from pydantic import Field, field_validator

from raytrain.settings import Settings, suggestion
from raytrain.storage import Place

ROLES = ("user", "item", "rating", "time", "text", "aspects", "split")


@dataclass(frozen=True)
class Condition:
    """Keeps the rows whose `column` has one of `values`, or with `negated` none of them."""

    column: str
    values: tuple[str, ...]
    negated: bool

    def __str__(self) -> str:
        return f"{self.column}{'!=' if self.negated else '='}{' or '.join(self.values)}"

    def holds(self, cells: pl.Series) -> pl.Series:
        wanted = _comparable(pl.Series(self.values))
        return _comparable(cells).is_in(wanted.to_list()) != self.negated


def _comparable(cells: pl.Series) -> pl.Series:
    plain = cells.fill_null("").str.strip_chars().str.to_lowercase().str.normalize("NFC")
    return plain.str.replace(r"^(-?\d+)\.0+$", "${1}")


class ReadOptions(Settings):
    columns: dict[str, str] = Field(default_factory=dict)
    """Role -> a column's name, or its position from 1. An empty name leaves an optional role unread."""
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
        if isinstance(given, str | list | tuple):
            parts = [
                str(entry).partition("=")
                for entry in ([given] if isinstance(given, str) else given)
            ]
            if not all(sign for _, sign, _ in parts):
                raise ValueError("write ROLE=COLUMN, such as rating=Score")
            given = {role: name for role, _, name in parts}
        if not isinstance(given, Mapping):
            return {} if given is None else given
        columns = {str(role).strip().lower(): str(name) for role, name in given.items()}
        for role in columns.keys() - set(ROLES):
            raise ValueError(f"there is no role {role!r}{suggestion(role, list(ROLES))}")
        return columns

    @field_validator("where", mode="before")
    @classmethod
    def _read_where(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            listed = {
                name: value if isinstance(value, list | tuple) else [value]
                for name, value in given.items()
            }
            return [f"{name}={value}" for name, values in listed.items() for value in values]
        return [given] if isinstance(given, str) else given or ()

    @field_validator("where")
    @classmethod
    def _check_where(cls, where: tuple[str, ...]) -> tuple[str, ...]:
        if any("=" not in entry or not entry.partition("=")[0].strip("! ") for entry in where):
            raise ValueError("write COLUMN=VALUE or COLUMN!=VALUE, such as category=Restaurants")
        return where

    @field_validator("business", mode="before")
    @classmethod
    def _read_business(cls, given: Any) -> Any:
        return str(given) if isinstance(given, os.PathLike | Place) else given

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
        grouped: dict[tuple[str, bool], list[str]] = {}
        for entry in self.where:
            left, _, value = entry.partition("=")
            grouped.setdefault((left.removesuffix("!").strip(), left.endswith("!")), []).append(
                value
            )
        return [
            Condition(column, tuple(values), negated)
            for (column, negated), values in grouped.items()
        ]
