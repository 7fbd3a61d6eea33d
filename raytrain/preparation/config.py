"""The settings that decide what `prepare` makes."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from raytrain.errors import RaytrainError
from raytrain.settings import Settings
from raytrain.storage import Place, PlaceLike
from raytrain.text.learning import AspectSource
from raytrain.text.naming import parse_list

MOST_ASPECTS = 1000  # For each domain. Every aspect holds its similarity to every other.
AspectsLike = PlaceLike | Sequence[str] | Mapping[str, Sequence[str]] | bool | None


class PrepareConfig(Settings):
    core: int | None = Field(None, ge=1)
    seed: int = 0
    split: str = "random"
    train_share: float = Field(0.8, gt=0, le=1)
    vocabulary: int = Field(10_000, ge=0, le=10_000_000)
    aspects: Literal["auto", "mined", "off"] | list[str] = "auto"
    max_aspects: int = Field(40, ge=1, le=MOST_ASPECTS)
    embedding_model: str | None = None
    buckets: int | None = Field(None, ge=1, le=100_000)

    @field_validator("split")
    @classmethod
    def _known_split(cls, split: str) -> str:
        if split not in ("random", "time", "cold") and not (
            split.startswith("column:") and split != "column:"
        ):
            raise ValueError("choose from random, time, cold and column:NAME")
        return split

    @model_validator(mode="after")
    def _usable_list(self) -> Self:
        if isinstance(self.aspects, list) and len(parse_list(self.aspects)) > MOST_ASPECTS:
            raise ValueError(f"the list has more than {MOST_ASPECTS} aspects")
        return self

    @property
    def split_column(self) -> str | None:
        return self.split.partition(":")[2] or None

    def source(self) -> AspectSource:
        return parse_list(self.aspects) if isinstance(self.aspects, list) else self.aspects


def aspects_setting(aspects: AspectsLike) -> str | list[str]:
    """A keyword, or the lines of a list. A file is read now, so that the config repeats without it."""
    if aspects is None or isinstance(aspects, bool):
        return "off" if aspects is False else "auto"
    if isinstance(aspects, Mapping):
        return [
            f"{name}: {terms if isinstance(terms, str) else ', '.join(terms)}"
            for name, terms in aspects.items()
        ]
    if not isinstance(aspects, str | os.PathLike | Place):
        return list(aspects)
    if aspects in ("auto", "mined", "off"):
        return str(aspects)
    place = Place.of(aspects)
    if not place.exists() or place.is_folder():
        raise RaytrainError(
            f"aspects must be auto, mined, off or a file with one a line, and {place} is no file"
        )
    try:
        return place.read_bytes().decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise RaytrainError(
            f"{place} is not UTF-8 text; a list of aspects has one on each line"
        ) from None
