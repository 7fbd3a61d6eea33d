"""From the names and settings that users type to a model's class and config."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from raytrain.errors import RaytrainError
from raytrain.models import MODELS
from raytrain.models.base import Model, ModelConfig
from raytrain.config import plain, suggestion


def model_class(name: str) -> type[Model[Any]]:
    if name not in MODELS:
        raise RaytrainError(f"there is no model {name!r}{suggestion(name, list(MODELS))}")
    found: type[Model[Any]] = pkgutil.resolve_name(f"raytrain.models.{MODELS[name]}")
    return found


def configure(
    name: str, preset: str | None = None, settings: Mapping[str, Any] | None = None
) -> ModelConfig:
    """The model's defaults, then the preset's values, then `settings`."""
    model = model_class(name)
    presets: dict[str, dict[str, Any]] = {"default": {}} | model.presets
    if (preset or "default") not in presets:
        raise RaytrainError(
            f"{name} has no preset {preset!r}{suggestion(str(preset), list(presets))}"
        )
    return model.Config.checked(
        presets[preset or "default"]
        | {key: plain(value) for key, value in (settings or {}).items()},
        name,
    )


def defaults(model: str, *, preset: str | None = None) -> dict[str, Any]:
    """Every setting of `model`, with the value that it has unless one is given."""
    return configure(model, preset).model_dump(mode="json")
