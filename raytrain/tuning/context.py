"""What the trials of an experiment have in common, and where they keep their files."""

from dataclasses import dataclass
from typing import Any

from raytrain.data.dataset import PreparedData
from raytrain.distributed.resources import Placement
from raytrain.io.paths import StoragePath
from raytrain.models.shipping import ShippedModels
from raytrain.training.job import Job
from raytrain.tuning.journal import Journal
from raytrain.tuning.spec import Spec
from raytrain.tuning.trial_config import TrialConfig


@dataclass(frozen=True)
class SweepContext:
    """It travels to every trial, so its `spec` has no loggers, whose arguments hold keys.

    Attributes:
        work: The folder of all that a later attempt can resume from.
        journal: Of the trials that have ended. Trials that must really run have none.
        reports_every_epoch: Whether something besides the built-in ASHA follows the epochs.
    """

    spec: Spec
    variants: dict[str, PreparedData]
    placement: Placement
    shipped: ShippedModels
    work: StoragePath
    journal: Journal | None
    reports_every_epoch: bool

    def read_config(self, config: dict[str, Any]) -> TrialConfig:
        """Read a config that Tune has made."""
        return TrialConfig.from_tune(config, self.spec.seeds)

    def job(self, config: TrialConfig) -> Job:
        """Return the job of a trial."""
        entry = self.spec.entry(config.label)
        return Job(
            model=entry.model,
            preset=entry.preset or "default",
            settings=entry.config(config.settings).model_dump(mode="json"),
            data=self.variants[config.variant],
            seed=config.seed,
            gpu_share=self.placement.gpus or 1.0,
        )

    def checkpoints(self, config: TrialConfig, trial_id: str) -> StoragePath:
        """Return the folder of a trial's checkpoints."""
        # A winner is a new trial in each attempt, and still finds what the last one left.
        return self.work / "running" / (config.fingerprint if config.save else trial_id)

    def run_folder(self, config: TrialConfig) -> StoragePath:
        """Return where a trial with `save` writes its RUN."""
        return self.work / "runs" / config.fingerprint
