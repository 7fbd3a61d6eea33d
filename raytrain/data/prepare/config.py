"""The settings that decide what `prepare` makes."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from raytrain.config import Settings
from raytrain.errors import RaytrainError, argument
from raytrain.io.paths import PathLike, StoragePath
from raytrain.text.learning import AspectSource
from raytrain.text.naming import parse_aspect_list

MOST_ASPECTS = 1000  # For each domain. Every aspect holds its similarity to every other.
_ASPECT_KEYWORDS = ("auto", "mined", "off")
DRAWN_SPLITS = ("random", "time", "cold")
TRAIN_SHARE = 0.8

AspectsLike = PathLike | Sequence[str] | Mapping[str, str | Sequence[str]] | bool | None


class PrepareConfig(Settings):
    """The settings of `prepare`, other than its inputs and how they are read."""

    core: int | None = Field(None, ge=1)
    seed: int = 0
    split: str = "random"
    """One of DRAWN_SPLITS, or the input's own split: "files" or "column:NAME"."""
    train_share: float = Field(TRAIN_SHARE, gt=0, le=1)
    vocabulary: int = Field(10_000, ge=0, le=10_000_000)
    aspects: Literal["auto", "mined", "off"] | list[str] = "auto"
    max_aspects: int = Field(40, ge=1, le=MOST_ASPECTS)
    embedding_model: str | None = None
    buckets: int | None = Field(None, ge=1, le=100_000)

    @field_validator("split")
    @classmethod
    def _check_split(cls, split: str) -> str:
        if split not in (*DRAWN_SPLITS, "files") and not split_column(split):
            raise ValueError("choose from random, time, cold, files and column:NAME")
        return split

    @model_validator(mode="after")
    def _check_aspect_list(self) -> Self:
        if isinstance(self.aspects, list) and len(parse_aspect_list(self.aspects)) > MOST_ASPECTS:
            raise ValueError(f"the list has more than {MOST_ASPECTS} aspects")
        return self

    def aspect_source(self) -> AspectSource:
        """Return the keyword of `aspects`, or its list once parsed."""
        return parse_aspect_list(self.aspects) if isinstance(self.aspects, list) else self.aspects


def is_given_split(split: str) -> bool:
    """Return whether the input itself says which rows are held out, so no train share applies."""
    return split not in DRAWN_SPLITS


def split_column(split: str | None) -> str | None:
    """Return the NAME of the split "column:NAME", and None for any other."""
    kind, _, name = (split or "").partition(":")
    return name if kind == "column" and name else None


def aspects_file(aspects: AspectsLike) -> StoragePath | None:
    """Return the file that `aspects` names, if it names one."""
    if isinstance(aspects, str | os.PathLike | StoragePath) and aspects not in _ASPECT_KEYWORDS:
        return StoragePath.of(aspects)
    return None


def aspects_setting(aspects: AspectsLike) -> str | list[str]:
    """Return a keyword, or the lines of a list of aspects.

    A file is read now, so that the config can be repeated without it.
    """
    if aspects is None or isinstance(aspects, bool):
        return "off" if aspects is False else "auto"
    if isinstance(aspects, Mapping):
        return [_aspect_line(name, terms) for name, terms in aspects.items()]
    if not isinstance(aspects, str | os.PathLike | StoragePath):
        return list(aspects)
    file = aspects_file(aspects)
    return _read_aspect_lines(file) if file else str(aspects)


def _aspect_line(name: str, terms: str | Sequence[str]) -> str:
    listed = terms if isinstance(terms, str) else ", ".join(terms)
    return f"{name}: {listed}"


def _read_aspect_lines(file: StoragePath) -> list[str]:
    if not file.exists() or file.is_folder():
        raise RaytrainError(
            f"{argument('aspects')} must be auto, mined, off or a file with one aspect a line, "
            f"and {file} is no file"
        )
    try:
        return file.read_bytes().decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise RaytrainError(
            f"{file} is not UTF-8 text; a list of aspects has one on each line"
        ) from None
