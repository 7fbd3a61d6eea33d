"""Carrying users' models to workers whose machines may lack their files.

The classes travel as pickles, with the job that needs them. They are never written into a result.
"""

import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from raytrain.models import MODELS
from raytrain.models.base import Model
from raytrain.models.registry import ModelClass, model_class, register


@dataclass(frozen=True)
class ShippedModels:
    """The code of the models that are not built in, by their names."""

    pickles: dict[str, bytes]

    @classmethod
    def pack(cls, names: Iterable[str]) -> "ShippedModels":
        """Pickle these models by value, with whatever they use of the user's own modules."""
        pickles = {name: _pickle(model_class(name)) for name in names if name not in MODELS}
        return cls({name: content for name, content in pickles.items() if content})

    def install(self) -> None:
        """On a worker: let `model_class` find the models."""
        import pickle

        for name, content in self.pickles.items():
            register(name, pickle.loads(content))


def _pickle(model: ModelClass) -> bytes | None:
    """Return None for a class that can't travel. The workers must then import it themselves."""
    import cloudpickle

    already = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in _own_modules(model) if module.__name__ not in already]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(model))
    except (TypeError, cloudpickle.pickle.PicklingError):
        return None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _own_modules(model: ModelClass) -> list[ModuleType]:
    """Return the packages of the class and its bases, and their neighbours in the user's folder."""
    bases = [base for base in model.__mro__ if issubclass(base, Model)]
    packages = {base.__module__.partition(".")[0] for base in bases} - {"raytrain"}
    installed = {Path(sysconfig.get_path(name)) for name in ("purelib", "platlib")}
    loaded = {
        name: module
        for name, module in sys.modules.copy().items()
        if "." not in name and name != "raytrain" and isinstance(module, ModuleType)
    }
    folders = {_folder_of(loaded[name]) for name in packages & loaded.keys()} - installed - {None}
    return [
        module
        for name, module in loaded.items()
        if name == module.__name__ and (name in packages or _folder_of(module) in folders)
    ]


def _folder_of(module: ModuleType) -> Path | None:
    """Return the folder on Python's path in which a top-level module was found."""
    location = next(iter(vars(module).get("__path__", ())), None) or vars(module).get("__file__")
    return Path(location).parent if location else None
