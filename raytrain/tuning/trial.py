"""The Trainable that Ray Tune runs. Its `training_iteration` is the epoch."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
import torch
from ray import tune

from raytrain.errors import DivergedError, NoRoomError, RaytrainError, StorageError
from raytrain.io.paths import StoragePath, storage_errors
from raytrain.ops.allocator import tune_allocator
from raytrain.training.checkpoints import newest_checkpoint
from raytrain.tuning.context import SweepContext
from raytrain.tuning.fits import FitInActor, FitOnWorkers, TrialFit

Result = dict[str, Any]

# A result waits for Tune's answer. So if nothing follows each epoch, quick ones share a result.
_RESULT_SECONDS = 1.0
_OWNER_FILE = "trial"  # In a checkpoint for Tune: the id of the trial that wrote it.


class Trial(tune.Trainable):
    """Trains one config after another, as Tune reuses its actor.

    Each result has the epoch's losses and validation metric, the best metric so far, and:

    - `curve`: the validation metric of every epoch;
    - `seconds`: the time that the trial has taken;
    - `status` and `error`: how it ended, unless a scheduler stopped it;
    - `inherited`: whether a scheduler has given it another trial's weights;
    - `storage_error`: a failure that is not the trial's, and that stops the sweep.
    """

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], context: SweepContext, rows: dict[str, ray.ObjectRef]
    ) -> None:
        """Take what all trials have in common. `rows` has each variant's table of rows."""
        tune_allocator()
        context.shipped.install()
        self.context = context
        self.rows = rows
        self.fit: TrialFit | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Get ready for the next trial."""
        self.cleanup()
        self.trial = self.context.read_config(new_config)
        self.checkpoints = self.context.checkpoints(self.trial, self.trial_id)
        self.epoch = 0
        self.inherited = False
        self.started = time.monotonic()
        return True

    def cleanup(self) -> None:
        """Stop training."""
        if self.fit:
            self.fit.close()
        self.fit = None

    def step(self) -> Result:
        """Train on. A failure is a result too, which spares the actor and its data."""
        try:
            return self._recall() or self._train()
        except DivergedError as error:
            return self._failure("diverged", str(error))
        except StorageError as error:
            return self._result() | {"storage_error": str(error)}
        except NoRoomError as error:
            return self._failure("refused", str(error))
        except RaytrainError as error:
            return self._failure("crashed", str(error))
        except Exception as error:
            uses_cuda = self.context.placement.gpus and self.context.placement.workers == 1
            if uses_cuda or isinstance(error, torch.AcceleratorError):
                raise  # After a fault, CUDA is of no use to this process. Tune ends the actor.
            return self._failure("crashed", f"{type(error).__name__}: {error}")

    def _recall(self) -> Result | None:
        journal = self.context.journal
        result = journal.find(self.trial) if journal and not self.epoch else None
        return result and result | {"done": True}

    def _train(self) -> Result:
        fit = self.fit = self.fit or self._start_fit()
        due = time.monotonic() + _RESULT_SECONDS
        asha = self.context.spec.scheduler
        while True:
            while len(fit.history) <= self.epoch and not fit.is_done:
                fit.advance()
            self.epoch = min(self.epoch + 1, len(fit.history))
            if fit.is_done and self.epoch == len(fit.history):
                if self.inherited:
                    fit.save_checkpoint()  # Its settings alone would not give this model again.
                return self._result() | {"status": "finished", "done": True}
            is_rung = asha is not None and asha.is_rung(self.epoch)
            if self.context.reports_every_epoch or is_rung or time.monotonic() > due:
                return self._result()

    def _start_fit(self) -> TrialFit:
        context = self.context
        job = context.job(self.trial)
        run = context.run_folder(self.trial) if self.trial.save else None
        with storage_errors(f"write {self.checkpoints}"):
            if self.trial.continues and not newest_checkpoint(self.checkpoints):
                (self.checkpoints.parent / self.trial.continues).copy_to(self.checkpoints)
        if context.placement.workers > 1:
            return FitOnWorkers(
                job, context.placement, context.shipped, checkpoints=self.checkpoints, run=run
            )
        rows = self.rows[self.trial.variant]
        return FitInActor(job, context.placement, rows, checkpoints=self.checkpoints, run=run)

    def _result(self) -> Result:
        task = self.context.spec.task
        history = self.fit.history[: self.epoch] if self.fit else []
        curve = [metrics[task.valid_key] for metrics in history]
        latest = history[-1] if history else {task.valid_key: task.worst}
        return latest | {
            "training_iteration": self.epoch,
            task.best_key: min(curve, key=task.as_cost, default=task.worst),
            "curve": curve,
            "seconds": time.monotonic() - self.started,
            "inherited": self.inherited,
        }

    def _failure(self, status: str, error: str) -> Result:
        task = self.context.spec.task
        return self._result() | {
            task.best_key: task.worst,
            "status": status,
            "error": error,
            "done": True,
        }

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Give Tune the newest checkpoint, for a scheduler that pauses or copies trials."""
        Path(checkpoint_dir, _OWNER_FILE).write_text("" if self.inherited else self.trial_id)
        if self.fit:
            self.fit.save_checkpoint()
        newest = newest_checkpoint(self.checkpoints)
        if newest:
            with suppress(FileNotFoundError):  # Its workers have removed it for a newer one.
                newest.copy_to(StoragePath.of(checkpoint_dir) / newest.name)

    def load_checkpoint(self, checkpoint_dir: Any) -> None:
        """Go on from one of Tune's checkpoints, which may be another trial's."""
        self.cleanup()
        self.inherited = Path(checkpoint_dir, _OWNER_FILE).read_text() != self.trial_id
        self.epoch = self.iteration
        self.checkpoints.remove()
        StoragePath.of(checkpoint_dir).copy_to(self.checkpoints)
