"""What to train: everything that decides a run, in a form that travels to its workers."""

from dataclasses import dataclass
from typing import Any

from raytrain.data.dataset import PreparedData
from raytrain.errors import RaytrainError, argument
from raytrain.io.manifest import fingerprint
from raytrain.models import registry
from raytrain.models.base import ModelConfig
from raytrain.models.source import source_digest


@dataclass(frozen=True)
class Job:
    """One model, with its settings, on one version of DATA.

    It holds the model's name and plain settings, not their classes, which a worker may only be
    able to find once ShippedModels has installed them.
    """

    model: str
    preset: str
    settings: dict[str, Any]  # All of them, checked.
    data: PreparedData
    seed: int
    checkpoint_seconds: float | None = None
    gpu_share: float = 1.0  # Of each worker's GPU.

    @property
    def model_class(self) -> registry.ModelClass:
        """The model's class."""
        return registry.model_class(self.model)

    @property
    def config(self) -> ModelConfig:
        """The model's settings."""
        return self.model_class.Config.checked(self.settings, self.model)

    @property
    def description(self) -> dict[str, Any]:
        """What a run's manifest says of its job."""
        return {
            "model": self.model,
            "preset": self.preset,
            "config": self.settings,
            "seed": self.seed,
            "task": self.model_class.task.name,
        }

    @property
    def fingerprint(self) -> str:
        """A digest of all that decides the result. The number of workers doesn't."""
        code = source_digest(self.model)
        return fingerprint([self.description, code, self.data.identity])


def require_trainable(model: str, data: PreparedData, workers: int) -> None:
    """Refuse DATA that lacks what the model needs, or has too few buckets for the workers."""
    if workers > len(data.buckets):
        raise RaytrainError(
            f"{data.path} has {len(data.buckets)} buckets, too few for {workers} workers; "
            f"prepare it again with more {argument('buckets')}"
        )
    model_class = registry.model_class(model)
    missing = model_class.task.missing(data.info) or model_class.missing(data.info)
    if missing:
        raise RaytrainError(f"{model} cannot train on {data.path}: it needs {missing}")
