"""A digest of a user's model's code, so that changed code resumes nothing."""

import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, ModuleType

from raytrain.models import MODELS
from raytrain.models.registry import model_class

_LIBRARY_FOLDERS = ("stdlib", "purelib", "platlib")


def source_digest(name: str) -> str | None:
    """Digest the files that define a model, and the user's own modules that they import."""
    if name in MODELS:
        return None
    model = model_class(name)
    files = _own_files(sys.modules.get(model.__module__), model.__module__.partition(".")[0])
    parts = [file.read_bytes() for file in sorted(files)]
    if not files:  # It was defined in a notebook.
        bases = [base for base in model.__mro__ if base.__module__ == model.__module__]
        methods = (each for base in bases for each in vars(base).values())
        codes = [method.__code__ for method in methods if inspect.isfunction(method)]
        parts = [part for code in codes for part in _bytecode(code)]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def _own_files(start: ModuleType | None, package: str) -> set[Path]:
    """Follow imports from a module, through its package and through all that isn't installed."""
    libraries = [sysconfig.get_path(name) for name in _LIBRARY_FOLDERS]
    files: set[Path] = set()
    waiting = [start]
    while waiting:
        module = waiting.pop()
        file = Path(getattr(module, "__file__", None) or "")
        if module is None or file in files or not file.is_file():
            continue
        top = module.__name__.partition(".")[0]
        is_library = top == "raytrain" or any(map(file.is_relative_to, libraries))
        if top == package or not is_library:
            files.add(file)
            waiting += map(inspect.getmodule, filter(_is_code, vars(module).values()))
    return files


def _is_code(value: object) -> bool:
    return inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value)


def _bytecode(code: CodeType) -> Iterator[bytes]:
    """Yield what a function does, without the name and the lines of its cell."""
    yield code.co_code + repr(code.co_names).encode()
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _bytecode(constant)
        else:  # The order of a set differs between processes.
            ordered = sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
            yield repr(ordered).encode()
