"""Sending a sweep's results to MLflow or to Weights & Biases, by Ray's callbacks."""

import os
import pkgutil
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from raytrain.errors import RaytrainError
from raytrain.tuning.spec import Spec

_SECRET_NAME = re.compile(r"key|token|secret|password|credential|auth", re.IGNORECASE)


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


def connect_loggers(spec: Spec, sweep_name: str) -> list[Any]:
    """Make the callbacks. Runs are filed under the sweep's name, unless the user chose another."""
    callbacks = []
    for name, arguments in spec.loggers.items():
        logger = _LOGGERS[name]
        if not any(map(os.environ.get, logger.group_variables)):
            arguments = {logger.group_argument: sweep_name} | arguments
        try:
            callback = pkgutil.resolve_name(logger.callback)(**arguments)
            callback.setup()
        except Exception as error:  # Each package has its own kinds.
            reason = str(error)
            for secret in _secrets(arguments):
                reason = reason.replace(secret, "***")
            raise RaytrainError(f"the sweep cannot log to {name}: {reason}") from None
        callbacks.append(callback)
    return callbacks


def _secrets(arguments: Mapping[str, Any]) -> Iterator[str]:
    """Yield the secret arguments, and the queries of addresses, where tokens may stand."""
    for name, value in arguments.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif value and _SECRET_NAME.search(str(name)):
            yield str(value)
        elif isinstance(value, str):
            yield from re.findall(r"://[^?]*\?(.+)", value)
