"""Sending a sweep's results to MLflow or to Weights & Biases, by Ray's callbacks."""

import os
import pkgutil
from importlib.util import find_spec
from typing import Any

from raytrain.errors import RaytrainError
from raytrain.tuning.spec import Spec

# Each one's callback, its argument that names a group of runs, and the variables that may stand in for that.
_LOGGERS = {
    "mlflow": (
        "MLflowLoggerCallback",
        "experiment_name",
        ("MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"),
    ),
    "wandb": ("WandbLoggerCallback", "project", ("WANDB_PROJECT_NAME",)),
}


def require_installed(spec: Spec) -> None:
    for name in spec.loggers:
        if not find_spec(name):
            raise RaytrainError(
                f"the sweep logs to {name}, which is not installed; pip install {name}"
            )


def connect_loggers(spec: Spec, sweep: str) -> list[Any]:
    """Runs are filed under the name of the `sweep`, unless the user has chosen another."""
    callbacks = []
    for name, given in spec.loggers.items():
        kind, key, variables = _LOGGERS[name]
        named = {} if any(map(os.environ.get, variables)) else {key: sweep}
        try:
            callbacks.append(
                pkgutil.resolve_name(f"ray.air.integrations.{name}:{kind}")(**named | given)
            )
            callbacks[-1].setup()
        except Exception as error:  # Each package has its own kinds.
            raise RaytrainError(f"the sweep cannot log to {name}: {error}") from None
    return callbacks
