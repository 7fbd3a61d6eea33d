"""The callbacks through which a sweep follows Ray Tune."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from ray import tune
from ray.tune.callback import CallbackList
from ray.tune.schedulers import TrialScheduler

from raytrain.errors import StorageError
from raytrain.tuning.context import SweepContext
from raytrain.tuning.results import TrialRecord
from raytrain.tuning.trial_config import TrialConfig

_NOT_JOURNALED = ("config", "trial_id", "experiment_tag")  # Tune fills these in for each trial.


class Bookkeeper(tune.Callback):
    """Journals each trial that ends, tells `on_end` of it, and stops the sweep if storage fails.

    A trial that storage has failed does not end, so it goes on when the sweep is resumed.
    """

    def __init__(self, context: SweepContext, on_end: Callable[[TrialRecord], None]) -> None:
        self.context = context
        self.on_end = on_end
        self.storage_error: str | None = None
        self.configs: dict[str, TrialConfig] = {}

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        """Stop before Tune acts on a result that says that storage has failed."""
        self.storage_error = self.storage_error or result.get("storage_error")
        self.check_storage()

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        """Journal the trial, and remove its checkpoints."""
        context = self.context
        config = context.read_config(trial.config)
        result = {key: trial.last_result[key] for key in trial.last_result.keys() - _NOT_JOURNALED}
        record = TrialRecord.from_result(trial.trial_id, config, context.spec, result)
        try:
            self.on_end(record)
            if record.inherited:
                return  # Its config doesn't decide its result, and a winner needs its checkpoint.
            if context.journal:
                context.journal.add(config, result)
        except OSError as error:
            self.storage_error = str(error)  # Tune would take an exception here for the trial's.
            return
        with suppress(OSError):  # The workers of a stopped trial may still be writing there.
            context.checkpoints(config, trial.trial_id).remove()

    def on_experiment_end(self, trials: Any, **info: Any) -> None:
        """Keep the trials' configs. A trial that never started has none in its result."""
        self.configs = {trial.trial_id: self.context.read_config(trial.config) for trial in trials}

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        """Stop if storage has failed."""
        self.check_storage()

    def check_storage(self) -> None:
        """Raise StorageError if storage has failed."""
        if self.storage_error:
            raise StorageError(
                "the sweep has stopped; once this is mended, the same command resumes it: "
                f"{self.storage_error}"
            )


class SchedulerState(tune.Callback):
    """Puts a scheduler's state into Tune's snapshots. A restored one would start with no rungs."""

    def __init__(self, scheduler: TrialScheduler) -> None:
        self.scheduler = scheduler

    def get_state(self) -> dict[str, Any]:
        """Return the scheduler's state."""
        return vars(self.scheduler)

    def set_state(self, state: dict[str, Any]) -> None:
        """Give it back to the scheduler."""
        vars(self.scheduler).update(state)


class _UnstoredCallbacks(CallbackList):
    """Callbacks that stay out of Tune's files. Unpickling gives those of the current call.

    Tune pickles its callbacks into the sweep's folder, and a logger's hold its keys and tokens.
    """

    def __reduce__(self) -> Any:
        return _current_callbacks, ()

    def get_state(self) -> None:
        return None


_current: ContextVar[_UnstoredCallbacks] = ContextVar("callbacks")


def _current_callbacks() -> _UnstoredCallbacks:
    return _current.get()


@contextmanager
def unstored(callbacks: Sequence[tune.Callback]) -> Iterator[tune.Callback]:
    """Yield one callback for these, which a Tuner that is made or restored in the block uses."""
    token = _current.set(_UnstoredCallbacks(list(callbacks)))
    try:
        yield _current.get()
    finally:
        _current.reset(token)
