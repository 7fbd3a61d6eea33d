"""Recommenders that learn from review text, on Ray.

Each command of the command line is a function here. They are imported on first use, so that
`import raytrain` is instant and only the functions that need torch or Ray load them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raytrain.errors import DivergedError, RaytrainError

if TYPE_CHECKING:
    from raytrain.cli.demo import demo
    from raytrain.data.downloads.fetching import fetch
    from raytrain.data.prepare import prepare
    from raytrain.data.readers.inspection import inspect
    from raytrain.data.views import datasets
    from raytrain.evaluation.report.page import report
    from raytrain.evaluation.summary import evaluate
    from raytrain.inference.commands import explain, predict, recommend
    from raytrain.inference.run import load
    from raytrain.models.registry import defaults
    from raytrain.training.train import train
    from raytrain.tuning.tune import tune

_HOMES = {
    "datasets": "data.views",
    "defaults": "models.registry",
    "demo": "cli.demo",
    "evaluate": "evaluation.summary",
    "explain": "inference.commands",
    "fetch": "data.downloads.fetching",
    "inspect": "data.readers.inspection",
    "load": "inference.run",
    "predict": "inference.commands",
    "prepare": "data.prepare",
    "recommend": "inference.commands",
    "report": "evaluation.report.page",
    "train": "training.train",
    "tune": "tuning.tune",
}
__all__ = [
    "DivergedError",
    "RaytrainError",
    "datasets",
    "defaults",
    "demo",
    "evaluate",
    "explain",
    "fetch",
    "inspect",
    "load",
    "predict",
    "prepare",
    "recommend",
    "report",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("raytrain")
    if name not in _HOMES:
        raise AttributeError(f"module 'raytrain' has no attribute {name!r}")
    return getattr(import_module(f"raytrain.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
