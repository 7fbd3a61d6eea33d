"""A sweep's YAML file, checked in full before any trial starts."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveInt,
    TypeAdapter,
    field_validator,
    model_validator,
)

from raytrain.errors import RaytrainError
from raytrain.models.base import ModelConfig
from raytrain.models.registry import configure, model_class
from raytrain.config import Settings, plain, read_yaml, suggestion
from raytrain.io.paths import StoragePath, PathLike

BUILT_IN = Path(__file__).parents[1] / "tune_configs"
MAX_TRIALS = 100_000
Search = Literal["grid", "one-at-a-time", "random", "optuna"]
Values = Annotated[
    list[Any], BeforeValidator(lambda v: v if isinstance(v, list) else [v]), Field(min_length=1)
]


class Range(Settings):
    low: float
    high: float
    log: bool = False
    whole: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("a range needs low < high, and low > 0 with log")
        if self.whole and not (self.low.is_integer() and self.high.is_integer()):
            raise ValueError("a range of whole numbers needs whole ends")
        return self


class Entry(Settings):
    """One model of a sweep. It inherits what it doesn't say from the top of the file."""

    model: str
    label: str
    preset: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    space: dict[str, Range | Values] = Field(default_factory=dict)
    search: Search = "grid"
    trials: PositiveInt = 20  # Points of a random or Optuna search.

    @field_validator("space", mode="before")
    @classmethod
    def _ranges(cls, space: Any) -> Any:
        if not isinstance(space, Mapping):
            return space
        return {
            key: Range.checked(v, f"the range of {key}") if isinstance(v, Mapping) else v
            for key, v in space.items()
        }

    def config(self, point: Mapping[str, Any]) -> ModelConfig:
        return configure(self.model, self.preset, self.settings | dict(point))

    def read(self, key: str, value: Any) -> Any:
        """`value` as the model's config holds it: YAML takes 1e-3 for text."""
        kind: Any = model_class(self.model).Config.model_fields[key].annotation
        return TypeAdapter(kind).dump_python(
            TypeAdapter(kind).validate_python(plain(value)), mode="json"
        )

    @property
    def first(self) -> dict[str, Any]:
        return {
            key: values.low if isinstance(values, Range) else values[0]
            for key, values in self.space.items()
        }

    @property
    def is_listed(self) -> bool:
        return self.search in ("grid", "one-at-a-time") or not self.space

    @property
    def size(self) -> int:
        """At least the number of points."""
        if not self.is_listed:
            return self.trials
        lengths = [len(values) for values in self._lists().values()]
        return math.prod(lengths) if self.search == "grid" else sum(lengths) + 1

    def _lists(self) -> dict[str, list[Any]]:
        for key, values in self.space.items():
            if isinstance(values, Range):
                raise RaytrainError(
                    f"{self.label}: {key} is a range, which needs `search: random` or `search: optuna`"
                )
        return {key: values for key, values in self.space.items() if isinstance(values, list)}

    def points(self) -> list[dict[str, Any]]:
        """Of a listed search, each with a value for every key of the space, and without repeats."""
        lists = self._lists()
        if self.search == "one-at-a-time":
            changes: list[dict[str, Any]] = [{}] + [
                {key: value} for key, values in lists.items() for value in values
            ]
        else:
            changes = [
                dict(zip(lists, values, strict=True))
                for values in itertools.product(*lists.values())
            ]
        points = [
            self.config(change).model_dump(mode="json", include=set(lists)) for change in changes
        ]
        return list({repr(point): point for point in points}.values())

    def check(self) -> None:
        if self.is_listed:
            self.points()
            return
        fields = model_class(self.model).Config.model_fields
        for key, values in self.space.items():
            if (
                isinstance(values, Range)
                and not values.whole
                and key in fields
                and fields[key].annotation is int
            ):
                raise RaytrainError(
                    f"{self.label}: {key} is a whole number; add `whole: true` to its range"
                )
        ends = {
            key: [
                int(end) if v.whole else end
                for end in (v.low, v.high, (2 * v.low + v.high) / 3 * (1 + 1e-9))
            ]
            if isinstance(v, Range)
            else v
            for key, v in self.space.items()
        }
        choices = [(key, value) for key, values in ends.items() for value in values]
        for pair in itertools.combinations_with_replacement(
            choices, 2
        ):  # Settings rule each other out in pairs.
            self.config(self.first | dict(pair))


class Asha(Settings):
    grace: PositiveInt = 5  # Epochs that every trial gets.
    reduction: int = Field(3, ge=2)  # At each rung, one trial in this many goes on.


class Resources(Settings):
    workers: PositiveInt = 1
    cpus: PositiveInt = 1  # For each worker.
    gpus: NonNegativeFloat | None = None  # A fraction shares a GPU. None: one, if there are any.


class Spec(Settings):
    models: list[Entry] = Field(min_length=1)
    prepare: dict[
        Literal["train_share", "core", "split", "seed", "vocabulary", "max_aspects", "aspects"],
        Values,
    ] = Field(default_factory=dict)
    seeds: list[int] = Field(default=[0], min_length=1)
    scheduler: Asha | None = None
    resources: Resources = Resources()
    concurrency: PositiveInt | None = None
    keep: Literal["best", "finalists"] = "best"
    loggers: dict[Literal["mlflow", "wandb"], dict[str, Any]] = Field(default_factory=dict)

    @field_validator("scheduler", mode="before")
    @classmethod
    def _named_scheduler(cls, given: Any) -> Any:
        if isinstance(given, str):
            if given not in ("asha", "none"):
                raise ValueError("write asha, none, or {grace: 5, reduction: 3}")
            return {} if given == "asha" else None
        return given

    @field_validator("loggers", mode="before")
    @classmethod
    def _named_loggers(cls, given: Any) -> Any:
        listed = [given] if isinstance(given, str) else given
        return {name: {} for name in map(str, listed)} if isinstance(listed, list) else listed

    @property
    def variants(self) -> list[dict[str, Any]]:
        # YAML reads the word `off` as false.
        options = (
            ["off" if value is False else plain(value) for value in values]
            for values in self.prepare.values()
        )
        return [
            dict(zip(self.prepare, values, strict=True)) for values in itertools.product(*options)
        ]


_INHERITED = ("preset", "settings", "space", "search", "trials")


def read_spec(config: PathLike | Mapping[str, Any]) -> Spec:
    content = dict(config) if isinstance(config, Mapping) else read_yaml(_find(config))
    keys = [*Spec.model_fields, *_INHERITED]
    for key in content:
        if key not in keys:
            raise RaytrainError(f"the sweep has no key {key!r}{suggestion(str(key), keys)}")
    common = {key: content.pop(key) for key in _INHERITED if key in content}
    models = content.get("models", [])
    entries = [
        _entry(given, common) for given in (models if isinstance(models, list) else [models])
    ]
    spec = Spec.checked(content | {"models": entries}, "the sweep")
    if len({entry.label for entry in entries}) < len(entries) or len(set(spec.seeds)) < len(
        spec.seeds
    ):
        raise RaytrainError(
            "the sweep repeats a seed or a model; give each repeated model its own `label`"
        )
    trials = (
        sum(entry.size for entry in entries)
        * len(spec.seeds)
        * math.prod(map(len, spec.prepare.values()))
    )
    if trials > MAX_TRIALS:
        raise RaytrainError(
            f"the sweep has {trials:,} trials, and the limit is {MAX_TRIALS:,}; try `search: optuna`"
        )
    for entry in entries:
        entry.check()
    return spec


def _entry(given: Any, common: dict[str, Any]) -> Entry:
    own = dict(given) if isinstance(given, Mapping) else {"model": given}
    merged = common | own
    for key in ("settings", "space"):
        if isinstance(common.get(key), Mapping) and isinstance(own.get(key), Mapping):
            merged[key] = {**common[key], **own[key]}
    label = " ".join(str(part) for part in (merged.get("model"), merged.get("preset")) if part)
    return Entry.checked({"label": label} | merged, f"the sweep's model {label}")


def _find(config: PathLike) -> StoragePath:
    place, names = StoragePath.of(config), sorted(file.stem for file in BUILT_IN.glob("*.yaml"))
    if place.is_folder() and str(config) not in names:
        raise RaytrainError(
            f"{config} is a folder, not a YAML file; the sweep comes first, and then DATA"
        )
    if place.exists() and not place.is_folder():
        return place
    path = Path(str(config))
    if path.stem in names and str(path.parent) in (".", BUILT_IN.name):
        return StoragePath.of(BUILT_IN / f"{path.stem}.yaml")
    raise RaytrainError(
        f"{config} is neither a file nor a built-in sweep{suggestion(path.stem, names)}"
    )
