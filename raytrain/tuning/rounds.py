"""A sweep's two rounds of trials: the search, and the refit of its winners."""

import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from ray import tune

from raytrain.errors import RaytrainError
from raytrain.io import layout, progress
from raytrain.io.atomic import Draft
from raytrain.io.manifest import fingerprint
from raytrain.io.paths import REQUESTS_AT_ONCE, StoragePath
from raytrain.io.tensorboard import write_curves
from raytrain.training.integrity import is_reusable
from raytrain.tuning.context import SweepContext
from raytrain.tuning.experiments import Experiment, listed_experiment
from raytrain.tuning.results import TrialRecord, Winner, find_winners, mean_metric
from raytrain.tuning.trial_config import TrialConfig
from raytrain.tuning.tuner import run_experiment

_LOG_SECONDS = 30.0


def _file_name(*parts: object) -> str:
    text = " ".join(str(part) for part in parts if part != "")
    return re.sub(r"[^\w=-]+", "_", text).strip("_")[:150]


def _failed_as(record: TrialRecord, failure: TrialRecord | None) -> TrialRecord:
    if failure is None:
        return record
    return replace(record, status=failure.status, error=f"when trained to the end: {failure.error}")


@dataclass(frozen=True)
class Rounds:
    """Runs a sweep's trials into its draft."""

    context: SweepContext
    draft: Draft

    def search(
        self, experiments: Sequence[Experiment], callbacks: Sequence[tune.Callback]
    ) -> list[TrialRecord]:
        """Run every trial that an earlier attempt hasn't finished, and return all the trials."""
        total = sum(experiment.n_trials for experiment in experiments)
        n_ended = min(total, self.context.journal.count()) if self.context.journal else 0
        earlier = f"; {n_ended:,} are done already" if n_ended else ""
        progress.say(f"Running {total - n_ended:,} trials{earlier}")
        last_line = time.monotonic()

        def on_end(record: TrialRecord) -> None:
            nonlocal last_line, n_ended
            self._write_curve(record, self.draft.work)
            n_ended = min(total, n_ended + 1)
            update_bar(n_ended, "")
            if not progress.console.is_terminal and time.monotonic() > last_line + _LOG_SECONDS:
                progress.say(f"{n_ended:,} of {total:,} trials")
                last_line = time.monotonic()

        records = []
        storage = self.draft.work / "tune"
        with progress.bar("Trials", total) as update_bar:
            for experiment in experiments:
                records += run_experiment(experiment, self.context, storage, on_end, callbacks)
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(lambda record: self._write_curve(record, self.draft.result), records))
        return records

    def _write_curve(self, record: TrialRecord, folder: StoragePath) -> None:
        history = [{self.context.spec.task.valid_key: metric} for metric in record.curve]
        name = _file_name(record.label, record.variant, record.trial)
        write_curves(folder / layout.TENSORBOARD / name, history)

    def refit_best(
        self, records: list[TrialRecord]
    ) -> tuple[list[TrialRecord], list[dict[str, Any]]]:
        """Train the winners as runs of the result. Return the trials, and describe the winners.

        A point that fails when it is trained to the end is recorded so, and the next best wins.
        """
        while True:
            runs, descriptions = self._plan_runs(records)
            failures = {each.point_key: each for each in self._train_missing(runs) if each.error}
            if not failures:
                break
            records = [_failed_as(record, failures.get(record.point_key)) for record in records]
        for name, config in runs.items():
            self.context.run_folder(config).copy_to(self.draft.result / name)
        return records, descriptions

    def _plan_runs(
        self, records: Sequence[TrialRecord]
    ) -> tuple[dict[str, TrialConfig], list[dict[str, Any]]]:
        """Return the runs to keep, by their folders, and the winners as the manifest has them.

        Metrics on different data don't compare, so the best run is among the last variant's.
        """
        spec = self.context.spec
        winners = self._winners_in_order(records)
        last_variant = winners[-1].record.variant
        comparable = [winner for winner in winners if winner.record.variant == last_variant]
        best = min(comparable, key=lambda winner: spec.task.as_cost(winner.metric))

        runs = {layout.BEST_RUN: self._config_to_save(best, spec.seeds[0])}
        descriptions = []
        for number, winner in enumerate(winners):
            record = winner.record
            kept = {}
            for seed in spec.seeds if spec.keep == "finalists" else ():
                name = _file_name(record.label, record.variant, f"seed={seed}")
                kept[f"{layout.FINALISTS}/{number}-{name}"] = self._config_to_save(winner, seed)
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
        return runs, descriptions

    def _winners_in_order(self, records: Sequence[TrialRecord]) -> list[Winner]:
        winners = find_winners(records, self.context.spec.task)
        if not winners:
            self.draft.work.remove()
            raise RaytrainError(f"every trial failed. The first: {records[0].error}")
        labels = [entry.label for entry in self.context.spec.models]
        keys = [(label, variant) for variant in self.context.variants for label in labels]
        return [winners[key] for key in keys if key in winners]

    def _config_to_save(self, winner: Winner, seed: int) -> TrialConfig:
        """A trial that inherited weights goes on from its own, as its settings don't give them."""
        record = winner.record
        heirs = [each for each in winner.records if each.inherited and each.seed == seed]
        task = self.context.spec.task
        heirs.sort(key=lambda heir: task.as_cost(mean_metric([heir], task)))
        continues = heirs[0].trial if heirs else None
        config = TrialConfig(record.label, record.variant, seed, record.settings, record.point)
        return replace(config, save=True, continues=continues)

    def _train_missing(self, runs: dict[str, TrialConfig]) -> list[TrialRecord]:
        """Train those runs that no trial has saved yet."""
        distinct = {config.fingerprint: config for config in runs.values()}.values()
        missing = [each for each in distinct if not is_reusable(self.context.run_folder(each))]
        if not missing:
            return []
        progress.say(f"Training {len(missing)} winner(s) to the end")
        name = f"winners-{fingerprint([config.fingerprint for config in missing])}"
        experiment = listed_experiment(name, self.context.spec, missing)
        context = replace(self.context, journal=None, reports_every_epoch=False)
        return run_experiment(experiment, context, self.draft.scratch, lambda record: None)
