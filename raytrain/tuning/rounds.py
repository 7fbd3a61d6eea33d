"""A sweep's two rounds of trials: the search, and the training of its winners."""

import re
import time
from dataclasses import dataclass
from typing import Any

from raytrain.io import progress
from raytrain.io.tensorboard import write_curves
from raytrain.errors import RaytrainError
from raytrain.io.folders import Draft, kind_of
from raytrain.tuning.driver import run_trials
from raytrain.tuning.ledger import Ledger, Record
from raytrain.tuning.points import count_trials, trial_config, trials
from raytrain.tuning.trial import Context

_LOG_PERIOD = 30.0  # Seconds.


def _file_name(*parts: object) -> str:
    return re.sub(r"[^\w=-]+", "_", " ".join(str(part) for part in parts if part != "")).strip("_")[
        :150
    ]


@dataclass(frozen=True)
class Rounds:
    context: Context
    draft: Draft
    slots: int

    def search(self, callbacks: list[Any]) -> Ledger:
        context, spec, ledger = self.context, self.context.spec, Ledger(self.draft.work / "trials")
        total, logged = count_trials(spec, len(context.variants)), time.monotonic()
        progress.say(
            f"Running {total - len(ledger):,} trials"
            + (f"; {len(ledger):,} are done already" if ledger else "")
        )

        def record(done: Record) -> None:
            nonlocal logged
            board = (
                self.draft.work / "tensorboard" / _file_name(done.label, done.variant, done.trial)
            )
            write_curves(board, [{"valid_rmse": rmse} for rmse in done.curve])
            ledger.add(done)
            update(len(ledger), "")
            if not progress.console.is_terminal and time.monotonic() > logged + _LOG_PERIOD:
                progress.say(f"{len(ledger):,} of {total:,} trials")
                logged = time.monotonic()

        with progress.bar("Trials", total) as update:
            configs = trials(spec, list(context.variants), ledger)
            run_trials(
                configs,
                context,
                ledger,
                record,
                slots=self.slots,
                storage=self.draft.scratch,
                callbacks=callbacks,
            )
        if len(ledger) < total:
            raise RaytrainError(
                f"the sweep ended after {len(ledger):,} of {total:,} trials; repeat the command to resume"
            )
        (self.draft.work / "tensorboard").copy_to(self.draft.result / "tensorboard")
        return ledger

    def crown(self, ledger: Ledger) -> list[dict[str, Any]]:
        """Train the winners into the result. Errors on different data don't compare: `best` is the last variant's."""
        context, spec, won = self.context, self.context.spec, ledger.winners()
        if not won:
            self.draft.work.remove()
            raise RaytrainError(
                f"every trial failed. The first: {next(iter(ledger.values())).error}"
            )
        entries = {entry.label: entry for entry in spec.models}
        keys = [
            (label, variant)
            for variant in context.variants
            for label in entries
            if (label, variant) in won
        ]
        best = min((key for key in keys if key[1] == keys[-1][1]), key=lambda key: won[key][0])

        def config(key: tuple[str, str], seed: int) -> dict[str, Any]:
            record = won[key][1]
            return trial_config(
                entries[record.label],
                record.variant,
                record.point,
                seed,
                record.settings,
                save=True,
            )

        runs = {"best": config(best, spec.seeds[0])}
        names = {
            key: [f"runs/{n}-{_file_name(*key, f'seed={seed}')}" for seed in spec.seeds]
            for n, key in enumerate(keys)
        }
        if spec.keep == "finalists":
            runs |= {
                name: config(key, seed)
                for key in keys
                for name, seed in zip(names[key], spec.seeds, strict=True)
            }
        missing = {c["trial"]: c for c in runs.values() if kind_of(context.run(c["trial"])) is None}
        if missing:
            progress.say(f"Training {len(missing)} winner(s) to the end")
        done: list[Record] = []
        run_trials(
            iter(missing.values()),
            context,
            ledger,
            done.append,
            slots=self.slots,
            storage=self.draft.scratch,
            callbacks=[],
        )
        for failed in (record for record in done if record.error):
            raise RaytrainError(
                f"the winning settings of {failed.label} failed when trained to the end: {failed.error}"
            )
        for name, run in runs.items():
            context.run(run["trial"]).copy_to(self.draft.result / name)
        return [
            {
                "label": key[0],
                "variant": key[1],
                "valid_rmse": won[key][0],
                "settings": won[key][1].settings,
            }
            | {"best": key == best, "runs": names[key] if spec.keep == "finalists" else []}
            for key in keys
        ]
