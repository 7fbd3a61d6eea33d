"""The one training loop. A single process, Ray Train and Ray Tune all drive it. It needs no Ray."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from raytrain.data.shard import TARGET, Shard
from raytrain.distributed.group import ProcessGroup
from raytrain.errors import DivergedError
from raytrain.io.weights import Weights
from raytrain.models import building
from raytrain.models.base import Model, ModelConfig
from raytrain.models.training_data import TrainingData

Metrics = dict[str, float]  # Of one epoch: its number, seconds, losses and validation metric.


@dataclass
class TrainerState:
    """All that an interrupted fit needs in order to go on."""

    history: list[Metrics] = field(default_factory=list)
    best_epoch: int = 0
    best: Weights = field(default_factory=Weights)  # The training state after `best_epoch`.
    latest: Weights = field(default_factory=Weights)  # And after `epoch`.

    @property
    def epoch(self) -> int:
        """The number of finished epochs."""
        return len(self.history)


class Trainer:
    """Fits one worker's part of a model.

    It trains on the train rows with early stopping. Then it carries the best epoch's model on for
    `final_epochs`, over the validation rows too.

    Args:
        model_class: The model.
        config: Its settings.
        shard: This worker's train and validation rows.
        group: The workers.
        seed: The run's seed.
        stream_to: A GPU for the model to work on, while `shard` stays on the host.
    """

    def __init__(
        self,
        model_class: type[Model[Any]],
        config: ModelConfig,
        shard: Shard,
        group: ProcessGroup,
        seed: int,
        stream_to: torch.device | None = None,
    ) -> None:
        self.model_class = model_class
        self.task = model_class.task
        self.config = config
        self.shard = shard
        self.group = group
        self.seed = seed
        self.stream_to = stream_to
        self.state = TrainerState()

    @property
    def best_value(self) -> float:
        """The validation metric of the best epoch so far."""
        if not self.state.best_epoch:
            return self.task.worst
        return self.state.history[self.state.best_epoch - 1][self.task.valid_key]

    @property
    def is_done(self) -> bool:
        """Whether the epochs are used up, or the validation metric has stopped improving."""
        state = self.state
        patience = self.config.patience
        is_out_of_patience = patience is not None and state.epoch - state.best_epoch >= patience
        return is_out_of_patience or state.epoch >= self.config.epochs

    def build_model(self, *, hold_out: bool) -> Model[Any]:
        """Make a model that is ready to train, with or without holding the validation rows out."""
        shard = self.shard
        uses_auxiliary = self.model_class.uses_auxiliary

        def split() -> tuple[Shard, Shard]:
            is_valid = shard.valid & hold_out
            is_train = ~is_valid if uses_auxiliary else ~is_valid & (shard.domain == TARGET)
            return shard.select(is_train), shard.select(is_valid)

        train, valid = shard.cached("split", (hold_out, uses_auxiliary), split)
        data = TrainingData(train, valid, self.group, self.seed)
        model = building.build_model(self.model_class, self.config, data)
        if self.stream_to is not None:
            model.to(self.stream_to)
        building.attach_optimizers(model)
        return model

    def epochs(self) -> Iterator[Metrics]:
        """Train on the train rows, from `state` on, and yield each epoch's metrics."""
        state = self.state
        model = self.build_model(hold_out=True)
        if state.epoch:
            building.load_training_state(model, state.latest)
        while not self.is_done:
            epoch = state.epoch + 1
            started = time.perf_counter()
            metrics = self._train_epoch(model, epoch)
            value = self._validate(model)
            metrics[self.task.valid_key] = value
            _require_finite(metrics, epoch)

            state.latest = building.training_state(model)
            if self.task.improves(value, self.best_value):
                state.best_epoch = epoch
                state.best = state.latest.clone()
            seconds = time.perf_counter() - started
            state.history.append({"epoch": epoch, "seconds": seconds} | metrics)
            yield state.history[-1]

    def finish(self) -> Weights:
        """Carry the best epoch's model on over the validation rows too, and export it."""
        state = self.state
        state.latest = Weights()  # Free it, before the larger model is built.
        model = self.build_model(hold_out=False)
        building.load_training_state(model, state.best)
        for epoch in range(state.best_epoch + 1, state.best_epoch + self.config.final_epochs + 1):
            self._train_epoch(model, epoch)
        return model.eval().export()

    def fit(self) -> Weights:
        """Run `epochs` to the end, and then `finish`."""
        for _ in self.epochs():
            pass
        return self.finish()

    def _train_epoch(self, model: Model[Any], epoch: int) -> Metrics:
        try:
            losses = model.train().train_epoch(epoch)
        except torch.linalg.LinAlgError:  # Only replicated systems raise, so every worker is here.
            losses = {"a system of equations": math.nan}
        metrics = {name: float(loss) for name, loss in (losses or {}).items()}
        _require_finite(metrics, epoch)
        return metrics

    def _validate(self, model: Model[Any]) -> float:
        """Score from the exported weights, as a loaded run will."""
        weights = model.eval().export()
        scorer = building.build_scorer(self.model_class, self.config, self.shard.info, weights)
        return self.task.validate(scorer, model.data)


def _require_finite(metrics: Metrics, epoch: int) -> None:
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise DivergedError(
                f"training diverged in epoch {epoch}: {name} is {value}; "
                "lower the learning rate or the weights of the losses, or raise the penalties"
            )
