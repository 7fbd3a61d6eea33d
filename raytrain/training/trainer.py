"""The one training loop. A process on its own, Ray Train and Ray Tune all drive it; it imports no Ray."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from raytrain.errors import DivergedError
from raytrain.models.base import Model, ModelConfig, Setup, Weights, predict
from raytrain.distributed.group import ProcessGroup
from raytrain.data.shard import TARGET, Shard

Epoch = dict[str, float]


@dataclass
class Progress:
    """All that an interrupted fit needs in order to go on."""

    history: list[Epoch] = field(default_factory=list)
    best_epoch: int = 0
    best: Weights = field(default_factory=Weights)
    latest: Weights = field(default_factory=Weights)

    @property
    def best_rmse(self) -> float:
        return self.history[self.best_epoch - 1]["valid_rmse"] if self.best_epoch else math.inf


class Fit:
    """With `stream_to`, the shard is on the host and the model works on that GPU."""

    def __init__(
        self,
        model: type[Model[Any]],
        config: ModelConfig,
        shard: Shard,
        group: ProcessGroup,
        seed: int,
        stream_to: torch.device | None = None,
    ) -> None:
        self.model_class, self.config, self.shard, self.group, self.seed = (
            model,
            config,
            shard,
            group,
            seed,
        )
        self.stream_to, self.progress = stream_to, Progress()

    def build(self, *, hold_out: bool) -> Model[Any]:
        shard, everything = self.shard, self.model_class.uses_auxiliary

        def divide() -> tuple[Shard, Shard]:
            held = shard.valid & hold_out
            return shard.select(
                ~held if everything else ~held & (shard.domain == TARGET)
            ), shard.select(held)

        train, valid = shard.remember("division", (hold_out, everything), divide)
        model = self.model_class(self.config, Setup(train, valid, self.group, self.seed))
        if self.stream_to:
            model.stream_to(self.stream_to)
        return model

    def epochs(self) -> Iterator[Epoch]:
        """Train on the training rows, until `epochs` or `patience` runs out."""
        config, progress = self.config, self.progress
        model = self.build(hold_out=True)
        if progress.history:
            model.restore(progress.latest)
        while (done := len(progress.history)) < config.epochs and done - progress.best_epoch < (
            config.patience or math.inf
        ):
            started = time.perf_counter()
            losses = self._epoch(model, done + 1)
            measured = losses | {"valid_rmse": self._validate(model)}
            self._require_finite(measured, done + 1)
            progress.latest = model.state()
            # A gain within rounding doesn't count, or the number of workers could change the chosen epoch.
            if measured["valid_rmse"] < progress.best_rmse * (1 - 1e-5):
                progress.best_epoch, progress.best = done + 1, progress.latest.copy()
            progress.history.append(
                {"epoch": done + 1, "seconds": time.perf_counter() - started} | measured
            )
            yield progress.history[-1]

    def finish(self) -> Weights:
        """The best epoch's model, carried on to the validation rows."""
        progress = self.progress
        progress.latest = Weights()  # Free it, before the larger model is built.
        model = self.build(hold_out=False)
        model.restore(progress.best.copy())
        for number in range(self.config.final_epochs):
            self._require_finite(
                self._epoch(model, progress.best_epoch + number + 1),
                progress.best_epoch + number + 1,
            )
        return model.export()

    def run(self) -> Weights:
        for _ in self.epochs():
            pass
        return self.finish()

    @staticmethod
    def _epoch(model: Model[Any], number: int) -> Epoch:
        try:
            return model.epoch(number)
        except (
            torch.linalg.LinAlgError
        ):  # Only replicated systems are solved so: every worker is here.
            return {"a system of equations": math.nan}

    def _validate(self, model: Model[Any]) -> float:
        valid = model.valid
        scores = predict(
            self.model_class,
            self.config,
            model.export(),
            valid.user,
            valid.item,
            valid.catalogue.scale,
        )
        squares, count = self.group.total(
            torch.stack([(scores - valid.rating).square(), torch.ones_like(scores)], 1)
        )
        return float((squares / count.clamp(min=1)).sqrt())

    def _require_finite(self, measured: Epoch, epoch: int) -> None:
        if broken := [name for name, value in measured.items() if not math.isfinite(value)]:
            raise DivergedError(
                f"training diverged in epoch {epoch}: {broken[0]} is {measured[broken[0]]}; "
                "lower the learning rate or the weights of the losses, or raise the penalties"
            )
