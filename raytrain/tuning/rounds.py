"""A sweep's two rounds of trials: the search, and the refit of its winners."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from raytrain.errors import RaytrainError
from raytrain.io import layout, progress
from raytrain.io.atomic import Draft
from raytrain.io.tensorboard import write_curves
from raytrain.training.integrity import is_reusable
from raytrain.tuning.driver import run_trials
from raytrain.tuning.ledger import Ledger, TrialRecord, Winner
from raytrain.tuning.points import TrialConfig, count_trials, remaining_trials, trial_config
from raytrain.tuning.trial import SweepContext

_LOG_SECONDS = 30.0


def _file_name(*parts: object) -> str:
    text = " ".join(str(part) for part in parts if part != "")
    return re.sub(r"[^\w=-]+", "_", text).strip("_")[:150]


@dataclass(frozen=True)
class Rounds:
    """Runs a sweep's trials into its draft, `slots` at a time."""

    context: SweepContext
    draft: Draft
    slots: int

    def _run(
        self,
        configs: Iterator[TrialConfig],
        ledger: Ledger,
        record: Callable[[TrialRecord], None],
        callbacks: Sequence[Any] = (),
    ) -> None:
        run_trials(
            configs,
            self.context,
            ledger,
            record,
            slots=self.slots,
            storage=self.draft.scratch,
            callbacks=list(callbacks),
        )

    def search(self, callbacks: Sequence[Any]) -> Ledger:
        """Run every trial that an earlier attempt hasn't finished."""
        spec = self.context.spec
        variants = list(self.context.variants)
        ledger = Ledger(self.draft.work / "trials", spec.task)
        curves = self.draft.work / layout.TENSORBOARD
        total = count_trials(spec, len(variants))
        earlier = f"; {len(ledger):,} are done already" if ledger else ""
        progress.say(f"Running {total - len(ledger):,} trials{earlier}")
        last_line = time.monotonic()

        def record(trial: TrialRecord) -> None:
            nonlocal last_line
            history = [{spec.task.valid_key: metric} for metric in trial.curve]
            write_curves(curves / _file_name(trial.label, trial.variant, trial.trial), history)
            ledger.add(trial)
            update_bar(len(ledger), "")
            if not progress.console.is_terminal and time.monotonic() > last_line + _LOG_SECONDS:
                progress.say(f"{len(ledger):,} of {total:,} trials")
                last_line = time.monotonic()

        with progress.bar("Trials", total) as update_bar:
            self._run(remaining_trials(spec, variants, ledger), ledger, record, callbacks)
        if len(ledger) < total:
            raise RaytrainError(
                f"the sweep ended after {len(ledger):,} of {total:,} trials; "
                "repeat the command to resume"
            )
        curves.copy_to(self.draft.result / layout.TENSORBOARD)
        return ledger

    def refit_best(self, ledger: Ledger) -> list[dict[str, Any]]:
        """Train the winners as runs of the result, and describe them for its manifest.

        Metrics on different data don't compare, so the best run is among the last variant's.
        """
        spec = self.context.spec
        winners = self._winners_in_order(ledger)
        last_variant = winners[-1].record.variant
        comparable = [winner for winner in winners if winner.record.variant == last_variant]
        best = min(comparable, key=lambda winner: spec.task.as_cost(winner.metric))

        runs = {layout.BEST_RUN: self._config_to_save(best.record, spec.seeds[0])}
        descriptions = []
        for number, winner in enumerate(winners):
            record = winner.record
            kept = {}
            for seed in spec.seeds if spec.keep == "finalists" else ():
                name = _file_name(record.label, record.variant, f"seed={seed}")
                kept[f"{layout.FINALISTS}/{number}-{name}"] = self._config_to_save(record, seed)
            runs |= kept
            description = {
                "label": record.label,
                "variant": record.variant,
                spec.task.valid_key: winner.metric,
                "settings": record.settings,
                "best": winner is best,
                "runs": list(kept),
            }
            descriptions.append(description)
        self._make_runs(runs, ledger)
        return descriptions

    def _winners_in_order(self, ledger: Ledger) -> list[Winner]:
        winners = ledger.winners()
        if not winners:
            self.draft.work.remove()
            first = next(iter(ledger.values()))
            raise RaytrainError(f"every trial failed. The first: {first.error}")
        labels = [entry.label for entry in self.context.spec.models]
        keys = [(label, variant) for variant in self.context.variants for label in labels]
        return [winners[key] for key in keys if key in winners]

    def _config_to_save(self, record: TrialRecord, seed: int) -> TrialConfig:
        entry = next(entry for entry in self.context.spec.models if entry.label == record.label)
        return trial_config(entry, record.variant, record.point, seed, record.settings, save=True)

    def _make_runs(self, runs: dict[str, TrialConfig], ledger: Ledger) -> None:
        """Train those runs that no trial has saved yet, and copy all into the result by name."""
        folder_of = self.context.run_folder
        configs = {config["trial"]: config for config in runs.values()}
        missing = [each for trial, each in configs.items() if not is_reusable(folder_of(trial))]
        if missing:
            progress.say(f"Training {len(missing)} winner(s) to the end")
        records: list[TrialRecord] = []
        self._run(iter(missing), ledger, records.append)
        for record in records:
            if record.error:
                raise RaytrainError(
                    f"the winning settings of {record.label} failed when trained to the end: "
                    f"{record.error}"
                )
        for name, config in runs.items():
            folder_of(config["trial"]).copy_to(self.draft.result / name)
