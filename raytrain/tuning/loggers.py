"""Sending a sweep's results to MLflow or to Weights & Biases, by Ray's callbacks."""

import os
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

from raytrain.errors import RaytrainError
from raytrain.io import progress
from raytrain.io.process import environment
from raytrain.tuning.spec import Spec

_SECRET_NAME = re.compile(r"key|token|secret|password|credential|auth", re.IGNORECASE)
_PASSWORD = re.compile(r":(?!//)(.+)@")
_QUERY = re.compile(r"\?(.+)")


@dataclass(frozen=True)
class _Logger:
    callback: str
    group_argument: str  # The callback's argument that names a group of runs.
    group_variables: tuple[str, ...]  # The environment variables that may stand in for it.


_LOGGERS = {
    "mlflow": _Logger(
        "ray.air.integrations.mlflow:MLflowLoggerCallback",
        "experiment_name",
        ("MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"),
    ),
    "wandb": _Logger(
        "ray.air.integrations.wandb:WandbLoggerCallback", "project", ("WANDB_PROJECT_NAME",)
    ),
}


def require_installed(spec: Spec) -> None:
    """Refuse a sweep whose loggers' packages are missing."""
    for name in spec.loggers:
        if not find_spec(name):
            raise RaytrainError(
                f"the sweep logs to {name}, which is not installed; pip install {name}"
            )


@contextmanager
def connect_loggers(spec: Spec, sweep_name: str) -> Iterator[list[Any]]:
    """Yield the callbacks. The tokens that they put into the environment last for the block."""
    # MLflow prints each run's address, with any password in it.
    with environment({"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}):
        yield [_connect(name, arguments, sweep_name) for name, arguments in spec.loggers.items()]


def _connect(name: str, arguments: dict[str, Any], sweep_name: str) -> Any:
    """Make one callback. Runs are filed under the sweep's name, unless the user chose another."""
    logger = _LOGGERS[name]
    if not any(map(os.environ.get, logger.group_variables)):
        arguments = {logger.group_argument: sweep_name} | arguments
    try:
        callback = pkgutil.resolve_name(logger.callback)(**arguments)
        callback.setup()
    except Exception as error:  # Each package has its own kinds.
        reason = _redacted(error, arguments)
        raise RaytrainError(f"the sweep cannot log to {name}: {reason}") from None
    _disable_on_failure(callback, name, arguments)
    return callback


def _disable_on_failure(callback: Any, name: str, arguments: Mapping[str, Any]) -> None:
    """Make a callback report its first failure and then do nothing.

    Tune would end the sweep with a traceback, which can quote a password.
    """
    has_failed = False

    def call(hook: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        nonlocal has_failed
        if has_failed:
            return
        try:
            hook(*args, **kwargs)
        except Exception as error:
            has_failed = True
            reason = _redacted(error, arguments)
            progress.say(f"The sweep goes on without logging to {name}, which failed: {reason}")

    for attribute in dir(callback):
        if attribute == "setup" or attribute.startswith("on_"):
            setattr(callback, attribute, partial(call, getattr(callback, attribute)))


def _redacted(error: Exception, arguments: Mapping[str, Any]) -> str:
    """Return an error's message without the secrets among `arguments`."""
    # Word by word, as a message may spell the line break at the end of a token as an escape.
    words = {word for secret in _secrets(arguments) for word in secret.split()}
    spellings = {each for word in words for each in (word, unquote(word), repr(word)[1:-1])}
    message = str(error)
    for spelling in sorted(spellings, key=len, reverse=True):
        message = message.replace(spelling, "***")
    return message


def _secrets(arguments: Mapping[str, Any]) -> Iterator[str]:
    """Yield the secret arguments, and the passwords and the queries of addresses."""
    for name, value in arguments.items():
        # YAML reads `{api_key:VALUE}`, which lacks a space, as one name.
        yield from re.split("[:=]", str(name), maxsplit=1)[1:]
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif value and _SECRET_NAME.search(str(name)):
            yield str(value)
        elif value:
            yield from _PASSWORD.findall(str(value))
            yield from _QUERY.findall(str(value))
