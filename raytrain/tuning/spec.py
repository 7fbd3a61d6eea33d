"""A sweep's YAML file, checked in full before any trial starts."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveInt,
    TypeAdapter,
    field_validator,
    model_validator,
)

from raytrain.config import Settings, parse_none, read_yaml, suggestion
from raytrain.errors import RaytrainError
from raytrain.io.paths import PathLike, StoragePath
from raytrain.models.base import ModelConfig
from raytrain.models.registry import configure, model_class, model_name
from raytrain.models.tasks import Task

BUILT_IN = Path(__file__).parents[1] / "tune_configs"
MAX_TRIALS = 100_000
_INHERITED = ("preset", "settings", "space", "search", "trials")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


Search = Literal["grid", "one-at-a-time", "random", "optuna", "custom"]
PrepareKey = Literal["train_share", "core", "split", "seed", "vocabulary", "max_aspects", "aspects"]
Values = Annotated[list[Any], BeforeValidator(_as_list), Field(min_length=1)]


class Range(Settings):
    """The values from `low` to `high`, for a random or an Optuna search."""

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

    def probes(self) -> list[float]:
        """Return values that a config must accept: both ends, and an odd one between them."""
        between = (2 * self.low + self.high) / 3 * (1 + 1e-9)
        return [int(value) if self.whole else value for value in (self.low, self.high, between)]


class Entry(Settings):
    """One model of a sweep. It inherits what it doesn't say from the top of the file.

    A *point* is one value for each setting in `space`.
    """

    model: str
    label: str
    preset: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    space: dict[str, Range | Values] = Field(default_factory=dict)
    search: Search = "grid"
    trials: PositiveInt = 20  # The points of a random or an Optuna search.

    @field_validator("space", mode="before")
    @classmethod
    def _read_ranges(cls, space: Any) -> Any:
        if not isinstance(space, Mapping):
            return space
        ranges = {
            key: Range.checked(values, f"the range of {key}")
            for key, values in space.items()
            if isinstance(values, Mapping)
        }
        return {**space, **ranges}

    def config(self, point: Mapping[str, Any]) -> ModelConfig:
        """Return the model's whole config at a point."""
        return configure(self.model, self.preset, self.settings | dict(point))

    def normalised(self, point: Mapping[str, Any]) -> dict[str, Any]:
        """Return a value for every key of the space, as the model's config holds it."""
        return self.config(point).model_dump(mode="json", include=set(self.space))

    def normalised_value(self, key: str, value: Any) -> Any:
        """Return one value as the model's config holds it. YAML takes 1e-3 for text."""
        adapter: TypeAdapter[Any] = TypeAdapter(self._fields[key].annotation)
        return adapter.dump_python(adapter.validate_python(parse_none(value)), mode="json")

    @property
    def _fields(self) -> dict[str, Any]:
        return model_class(self.model).Config.model_fields

    @property
    def first_point(self) -> dict[str, Any]:
        """The first or the lowest value of each setting."""
        return {
            key: values.low if isinstance(values, Range) else values[0]
            for key, values in self.space.items()
        }

    @property
    def is_listed(self) -> bool:
        """Whether all the points are known before any trial has run."""
        return self.search in ("grid", "one-at-a-time") or not self.space

    @property
    def size(self) -> int:
        """An upper bound on the number of points, which doesn't list them."""
        if not self.is_listed:
            return self.trials
        lengths = [len(values) for values in self._lists().values()]
        return math.prod(lengths) if self.search == "grid" else sum(lengths) + 1

    def _lists(self) -> dict[str, list[Any]]:
        lists = {}
        for key, values in self.space.items():
            if isinstance(values, Range):
                raise RaytrainError(
                    f"{self.label}: {key} is a range, "
                    "which needs `search: random` or `search: optuna`"
                )
            lists[key] = values
        return lists

    def points(self) -> list[dict[str, Any]]:
        """Return the points of a listed search, without repeats."""
        lists = self._lists()
        changes: list[dict[str, Any]]
        if self.search == "one-at-a-time":
            changes = [{}, *({key: value} for key, values in lists.items() for value in values)]
        else:
            combinations = itertools.product(*lists.values())
            changes = [dict(zip(lists, values, strict=True)) for values in combinations]
        points = map(self.normalised, changes)
        return list({repr(point): point for point in points}.values())

    def check(self) -> None:
        """Refuse a space that holds a config which the model refuses."""
        if self.is_listed:
            self.points()
            return
        choices = []
        for key, values in self.space.items():
            if isinstance(values, Range):
                if not values.whole and key in self._fields and self._fields[key].annotation is int:
                    raise RaytrainError(
                        f"{self.label}: {key} is a whole number; add `whole: true` to its range"
                    )
                values = values.probes()
            choices += [(key, value) for value in values]
        # Settings rule each other out in pairs.
        for pair in itertools.combinations_with_replacement(choices, 2):
            self.config(self.first_point | dict(pair))


class Asha(Settings):
    """The settings of the ASHA scheduler."""

    grace: PositiveInt = 5  # The epochs that every trial gets.
    reduction: int = Field(3, ge=2)  # At each rung, one trial in this many goes on.

    def is_rung(self, epoch: int) -> bool:
        """Return whether trials are compared after this epoch."""
        return any(epoch == self.grace * self.reduction**k for k in range(epoch.bit_length()))


class Resources(Settings):
    """What each trial gets."""

    workers: PositiveInt = 1
    cpus: PositiveInt = 1  # For each worker.
    gpus: NonNegativeFloat | None = None  # A fraction shares a GPU. None: one, if there are any.


class Spec(Settings):
    """A whole sweep. docs/sweeps.md describes each key."""

    secret_keys: ClassVar = ("loggers",)

    models: list[Entry] = Field(min_length=1)
    prepare: dict[PrepareKey, Values] = Field(default_factory=dict)
    seeds: list[int] = Field(default=[0], min_length=1)
    scheduler: Asha | None = None
    resources: Resources = Resources()
    concurrency: PositiveInt | None = None
    keep: Literal["best", "finalists"] = "best"
    # Their arguments may hold keys and passwords, so no dump or repr includes them.
    loggers: dict[Literal["mlflow", "wandb"], dict[str, Any]] = Field(
        default_factory=dict, exclude=True, repr=False
    )

    @field_validator("scheduler", mode="before")
    @classmethod
    def _read_scheduler(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        if given not in ("asha", "none"):
            raise ValueError("write asha, none, or {grace: 5, reduction: 3}")
        return {} if given == "asha" else None

    @field_validator("loggers", mode="before")
    @classmethod
    def _read_loggers(cls, given: Any) -> Any:
        if isinstance(given, str | list):
            return {str(name): {} for name in _as_list(given)}
        return given

    def entry(self, label: str) -> Entry:
        """Return the model with this label."""
        return next(entry for entry in self.models if entry.label == label)

    @property
    def task(self) -> Task:
        """The task of all the sweep's models."""
        return model_class(self.models[0].model).task

    @property
    def variants(self) -> list[dict[str, Any]]:
        """Each combination of the values under `prepare`."""
        options = [
            ["off" if value is False else parse_none(value) for value in values]  # YAML's `off`.
            for values in self.prepare.values()
        ]
        return [dict(zip(self.prepare, each, strict=True)) for each in itertools.product(*options)]


def read_spec(
    config: PathLike | Mapping[str, Any], *, has_searcher: bool = False, has_scheduler: bool = False
) -> Spec:
    """Read and check a sweep: a mapping, a YAML file, or the name of a built-in one.

    A searcher or a scheduler that the caller has takes the place of the sweep's own.
    """
    content = dict(config) if isinstance(config, Mapping) else read_yaml(_find(config))
    keys = [*Spec.model_fields, *_INHERITED]
    for key in content:
        if key not in keys:
            raise RaytrainError(f"the sweep has no key {key!r}{suggestion(str(key), keys)}")
    common = {key: content.pop(key) for key in _INHERITED if key in content}
    entries = [_read_entry(given, common) for given in _as_list(content.get("models", []))]
    if has_searcher:
        if not any(entry.space for entry in entries):
            raise RaytrainError("a searcher needs the sweep's `space`; give it none of its own")
        entries = [entry.model_copy(update={"search": "custom"}) for entry in entries]
    elif any(entry.search == "custom" for entry in entries):
        raise RaytrainError("`search: custom` needs a searcher, as in raytrain.tune(searcher=...)")
    if has_scheduler:
        content.pop("scheduler", None)
    spec = Spec.checked(content | {"models": entries}, "the sweep")

    labels = {entry.label for entry in entries}
    if len(labels) < len(entries) or len(set(spec.seeds)) < len(spec.seeds):
        raise RaytrainError(
            "the sweep repeats a seed or a model; give each repeated model its own `label`"
        )
    n_variants = math.prod(map(len, spec.prepare.values()))
    n_trials = sum(entry.size for entry in entries) * len(spec.seeds) * n_variants
    if n_trials > MAX_TRIALS:
        raise RaytrainError(
            f"the sweep has {n_trials:,} trials, and the limit is {MAX_TRIALS:,}; "
            "try `search: optuna`"
        )
    for entry in entries:
        entry.check()
        task = model_class(entry.model).task
        if task is not spec.task:
            raise RaytrainError(
                f"{entries[0].label} is judged by {spec.task.label} and {entry.label} by "
                f"{task.label}, which don't compare; sweep them apart"
            )
    return spec


def _read_entry(given: Any, common: dict[str, Any]) -> Entry:
    own = dict(given) if isinstance(given, Mapping) else {"model": given}
    if isinstance(own.get("model"), type):
        own["model"] = model_name(own["model"])
    merged = common | own
    for key in ("settings", "space"):
        if isinstance(common.get(key), Mapping) and isinstance(own.get(key), Mapping):
            merged[key] = {**common[key], **own[key]}
    label = " ".join(str(part) for part in (merged.get("model"), merged.get("preset")) if part)
    return Entry.checked({"label": label} | merged, f"the sweep's model {label}")


def _find(config: PathLike) -> StoragePath:
    path = StoragePath.of(config)
    names = sorted(file.stem for file in BUILT_IN.glob("*.yaml"))
    if path.is_folder() and str(config) not in names:
        raise RaytrainError(
            f"{config} is a folder, not a YAML file; the sweep comes first, and then DATA"
        )
    if path.exists() and not path.is_folder():
        return path
    typed = Path(str(config))
    if typed.stem in names and str(typed.parent) in (".", BUILT_IN.name):
        return StoragePath.of(BUILT_IN / f"{typed.stem}.yaml")
    raise RaytrainError(
        f"{config} is neither a file nor a built-in sweep{suggestion(typed.stem, names)}"
    )
