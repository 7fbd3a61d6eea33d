"""Checking what users pass in: groups of settings, YAML files, and functions' arguments."""

import difflib
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, ParamSpec, Self, TypeVar

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from raytrain.errors import RaytrainError
from raytrain.io.paths import StoragePath, storage_errors

P = ParamSpec("P")
T = TypeVar("T")


class Settings(BaseModel):
    """The base of every group of settings. It refuses unknown keys and impossible values."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    secret_keys: ClassVar[tuple[str, ...]] = ()  # No message repeats what these hold.

    @classmethod
    def checked(cls, values: Mapping[str, Any], subject: str) -> Self:
        """Validate `values`, or raise a RaytrainError that begins with `subject`."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            problems = [cls._describe(problem) for problem in error.errors()]
            raise RaytrainError(f"{subject}: {'; '.join(problems)}") from None

    @classmethod
    def _describe(cls, problem: Mapping[str, Any]) -> str:
        location = problem["loc"]
        key = ".".join(str(part) for part in location)
        reason = problem["msg"].removeprefix("Value error, ")
        if not location:
            return str(reason)
        if location[0] in cls.secret_keys:
            return f"{location[0]}: {reason}"
        if problem["type"] == "extra_forbidden":
            hint = suggestion(key, list(cls.model_fields)) if len(location) == 1 else ""
            return f"there is no setting {key!r}{hint}"
        if problem["type"] == "missing":
            return f"{key} is missing"
        return f"{key}={problem['input']!r}: {reason}"


def parse_none(value: Any) -> Any:
    """Return None for the words `none` and `null`, and any other value as it is."""
    return None if isinstance(value, str) and value.lower() in ("none", "null") else value


def suggestion(word: str, choices: list[str]) -> str:
    """Return the end of a message about an unknown `word`: the nearest choice, or all of them."""
    close = difflib.get_close_matches(word, choices, n=1)
    return f" (did you mean {close[0]!r}?)" if close else f" (choose from {', '.join(choices)})"


def read_yaml(file: StoragePath) -> dict[str, Any]:
    """Read a YAML file that holds a mapping."""
    if not file.exists():
        raise RaytrainError(f"{file} does not exist")
    with storage_errors(f"read {file}"):
        text = file.read_bytes()
    try:
        content = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        # PyYAML's own message quotes the line, which may hold a logger's key.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise RaytrainError(f"{file} is not valid YAML{place}") from None
    if not isinstance(content, dict | None):
        raise RaytrainError(f"{file} must hold lines of the form `key: value`")
    return content or {}


def checks_types(function: Callable[P, T]) -> Callable[P, T]:
    """Make a public function raise RaytrainError for an argument that defies its annotation.

    NumPy's scalars are taken for Python's.
    """
    signature = inspect.signature(function)

    @functools.cache
    def validator(name: str) -> TypeAdapter[Any]:
        annotation = signature.parameters[name].annotation
        if annotation is inspect.Parameter.empty:
            annotation = Any
        return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            if isinstance(value, np.generic):
                value = bound.arguments[name] = value.item()
            try:
                validator(name).validate_python(value, strict=True)
            except ValidationError:
                wanted = _type_name(signature.parameters[name].annotation)
                raise RaytrainError(
                    f"{function.__name__}: `{name}` must be {wanted}, not {type(value).__name__}"
                ) from None
        return function(*bound.args, **bound.kwargs)

    return checked


def _type_name(annotation: Any) -> str:
    """Spell an annotation without the names of modules, and a path's three types as one."""
    name = re.sub(r"(\w+\.)+", "", inspect.formatannotation(annotation))
    return name.replace("str | PathLike[str] | StoragePath", "a path").replace(" | ", " or ")
