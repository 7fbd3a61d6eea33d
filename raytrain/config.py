"""The base of every group of settings: unknown keys and impossible values are refused in plain words."""

import difflib
from collections.abc import Mapping
from typing import Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from raytrain.errors import RaytrainError
from raytrain.io.paths import StoragePath


def plain(value: Any) -> Any:
    """Users may write `none` where YAML wants `null`."""
    return None if isinstance(value, str) and value.lower() in ("none", "null") else value


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def checked(cls, values: Mapping[str, Any], subject: str) -> Self:
        """Validate `values`. `subject` says in the message whose settings they are."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            problems = [cls._describe(problem) for problem in error.errors()]
            raise RaytrainError(f"{subject}: {'; '.join(problems)}") from None

    @classmethod
    def _describe(cls, problem: Mapping[str, Any]) -> str:
        key = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            hint = suggestion(key, list(cls.model_fields)) if len(problem["loc"]) == 1 else ""
            return f"there is no setting {key!r}{hint}"
        if problem["type"] == "missing":
            return f"{key} is missing"
        reason = problem["msg"].removeprefix("Value error, ")
        return f"{key}={problem['input']!r}: {reason}" if key else reason


def suggestion(word: str, choices: list[str]) -> str:
    """The end of a message about an unknown `word`: the nearest choice, or all of them."""
    close = difflib.get_close_matches(word, choices, n=1)
    return f" (did you mean {close[0]!r}?)" if close else f" (choose from {', '.join(choices)})"


def read_yaml(file: StoragePath) -> dict[str, Any]:
    try:
        content = yaml.safe_load(file.read_bytes())
    except FileNotFoundError:
        raise RaytrainError(f"{file} does not exist") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise RaytrainError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict | None):
        raise RaytrainError(f"{file} must hold lines of the form `key: value`")
    return content or {}
