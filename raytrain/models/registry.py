"""From the names and settings that users give to a model's class and config.

A model's name is a built-in one, an entry point in the group `raytrain.models`, or `module:Class`.
"""

import inspect
import pkgutil
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from raytrain.config import checks_types, parse_none, suggestion
from raytrain.errors import RaytrainError
from raytrain.io.manifest import kind_of
from raytrain.io.paths import StoragePath
from raytrain.models import MODELS
from raytrain.models.base import Model, ModelConfig

ENTRY_POINTS = "raytrain.models"

ModelClass = type[Model[Any]]
_registered: dict[str, ModelClass] = {}  # Classes that this process was given, by their names.


def model_name(model: str | type) -> str:
    """Return the name of a model. From then on, `model_class` finds a class by that name."""
    if isinstance(model, str):
        return model
    name = f"{model.__module__}:{model.__qualname__}"
    register(name, model)
    for short_name, reference in MODELS.items():
        if name.startswith("raytrain.models.") and pkgutil.resolve_name(reference) is model:
            return short_name
    return name


def register(name: str, model: type) -> None:
    """Let `name` mean this class in this process."""
    _registered[name] = require_model(name, model)


def model_class(name: str) -> ModelClass:
    """Find a model's class, importing its module if need be."""
    if name in MODELS:
        return require_model(name, pkgutil.resolve_name(MODELS[name]))
    if name in _registered:
        return _registered[name]
    if ":" in name:
        return require_model(name, _import(name))
    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        hint = suggestion(name, [*MODELS, *sorted(installed.names)])
        raise RaytrainError(
            f"there is no model {name!r}{hint}; install the package that has it, "
            "or name a class of your own as module:Class"
        )
    entry = installed[name]
    return require_model(name, _import(f"{entry.module}:{entry.attr}"))


def require_model(name: str, found: object) -> ModelClass:
    """Return `found` if it is a complete model's class, and otherwise say what it lacks."""
    if not isinstance(found, type) or not issubclass(found, Model):
        raise RaytrainError(f"{name} is not a subclass of raytrain.models.Model")
    if inspect.isabstract(found):
        raise RaytrainError(f"{name} must define {', '.join(sorted(found.__abstractmethods__))}")
    return found


def _import(reference: str) -> object:
    """Import `module:Class`, from Python's path or else from the current folder."""
    module, _, attribute = reference.partition(":")
    missing = f"cannot find the model's class {reference}"
    if not all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        raise RaytrainError(f"{missing}; it must be at the top level of a module, as module:Class")
    if module not in sys.modules:
        _require_importable(module, missing)
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        if module == "__main__":
            raise RaytrainError(
                f"{missing}, which was defined in a script or a notebook; "
                "in Python, pass the class to `raytrain.load` as `model`"
            ) from None
        raise RaytrainError(f"{missing}: {type(error).__name__}: {error}") from error


def _require_importable(module: str, missing: str) -> None:
    """Check where a module is without running it, as its name may come from a stranger's RUN."""
    package, *inner_names = module.split(".")
    if package in sys.stdlib_module_names or "__main__" in inner_names:
        raise RaytrainError(f"{missing}: {module} is no module of models")
    spec = find_spec(package)
    from_current_folder = spec is None
    if from_current_folder:
        spec = PathFinder.find_spec(package, [str(Path.cwd())])
    _refuse_stored_code(spec, missing)
    for name in inner_names:
        folders = list(spec.submodule_search_locations or ()) if spec else []
        spec = PathFinder.find_spec(name, folders)
        _refuse_stored_code(spec, missing)
    if spec is None:
        raise RaytrainError(
            f"{missing}: there is no module {module}; install it, or work in the folder that has it"
        )
    if from_current_folder:
        sys.path.append(str(Path.cwd()))  # Last, so that it hides no installed package.


def _refuse_stored_code(spec: ModuleSpec | None, missing: str) -> None:
    if spec is None or spec.origin is None:  # A bare folder has no code of its own.
        return
    origin = Path(spec.origin)
    for folder in {*origin.absolute().parents, *origin.resolve().parents}:
        if kind_of(StoragePath(str(folder))):
            raise RaytrainError(f"{missing}: {origin} is stored in {folder}, so it is never run")


def configure(
    name: str, preset: str | None = None, settings: Mapping[str, Any] | None = None
) -> ModelConfig:
    """Return a model's config: its defaults, then the preset's values, then `settings`."""
    model = model_class(name)
    presets: dict[str, dict[str, Any]] = {"default": {}} | model.presets
    preset = preset or "default"
    if preset not in presets:
        raise RaytrainError(f"{name} has no preset {preset!r}{suggestion(preset, list(presets))}")
    given = {key: parse_none(value) for key, value in (settings or {}).items()}
    return model.Config.checked(presets[preset] | given, name)


@checks_types
def defaults(model: str | type, *, preset: str | None = None) -> dict[str, Any]:
    """Return every setting of `model`, with the value that it has unless one is given."""
    return configure(model_name(model), preset).model_dump(mode="json")
