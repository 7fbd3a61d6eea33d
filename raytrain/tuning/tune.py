"""`raytrain.tune`: search on the validation rows, then train the winners as ordinary runs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from typing import Any

from raytrain.distributed import cluster
from raytrain.data.dataset import Data
from raytrain.io.folders import atomic_output, fingerprint, protect, write_manifest
from raytrain.io.printing import table
from raytrain.io.paths import StoragePath, PathLike
from raytrain.tuning.loggers import connect_loggers, require_installed
from raytrain.tuning.spec import read_spec
from raytrain.tuning.variants import make_variant, wanted_changes
from raytrain.distributed import resources
from raytrain.training.job import Job, require_trainable


@dataclass(frozen=True)
class Tuned:
    """Where a sweep is and what it found. It can be passed wherever a SWEEP is wanted."""

    sweep: str
    statuses: dict[str, int]
    winners: list[dict[str, Any]]
    best_label: str

    @property
    def best(self) -> str:
        return f"{self.sweep}/best"

    def __fspath__(self) -> str:
        return self.sweep

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.statuses.items())
        rows = [
            [w["label"], w["variant"], w["valid_rmse"], describe(w["settings"])]
            for w in self.winners
        ]
        winners = table(["model", "data", "validation RMSE", "best settings"], rows)
        total = sum(self.statuses.values())
        return (
            f"{total:,} trials: {counts}\n\n{winners}\n\n{self.best} is a run of {self.best_label}"
        )


def describe(settings: Mapping[str, Any]) -> str:
    return " ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in settings.items()
    )


def tune(
    config: PathLike | Mapping[str, Any],
    data: PathLike,
    out: PathLike,
    *,
    address: str | None = None,
    overwrite: bool = False,
    callbacks: Sequence[Any] = (),
) -> Tuned:
    """Run the sweep `config`: a YAML file, the name of a built-in one, or a mapping. Repeating the call resumes it.

    `callbacks` are Ray Tune's.
    """
    spec, source, place = read_spec(config), Data.open(data), StoragePath.of(out)
    wanted, asked = wanted_changes(spec, source), spec.resources
    require_installed(spec)
    protect(place, data, config)
    job = fingerprint(
        [
            spec.model_dump(mode="json", exclude={"resources", "concurrency", "loggers"}),
            source.identity,
        ]
    )
    with ExitStack() as stack:
        nodes = resources.survey(stack, address, source.place, place)
        plan = resources.plan(nodes, asked.workers, asked.gpus, asked.cpus)
        draft = stack.enter_context(atomic_output(place, "sweep", overwrite=overwrite, job=job))
        variants = [
            make_variant(changes, source, draft.work / "data", address) for changes in wanted
        ]
        for variant, entry in product(variants, spec.models):
            require_trainable(entry.model, variant.data, plan.workers)
            if (
                not plan.gpus
            ):  # By the first point. A later one may need more, and then crashes alone.
                Job(entry.model, "", entry.config(entry.first), variant.data, 0).need.require(
                    plan.workers, nodes
                )
        with cluster.connect(address):
            from raytrain.tuning.rounds import Rounds
            from raytrain.tuning.trial import Context

            context = Context(
                spec, {variant.name: variant.data for variant in variants}, plan, draft.work
            )
            rounds = Rounds(context, draft, plan.copies(nodes))
            ledger = rounds.search([*callbacks, *connect_loggers(spec, place.name)])
            winners = rounds.crown(ledger)
        (draft.result / "trials.parquet").write_parquet(ledger.table())
        statuses = dict(Counter[str](record.status for record in ledger.values()))
        best = next(winner for winner in winners if winner["best"])
        bases = {
            e.label: e.config({}).model_dump(mode="json", include=set(e.space))
            for e in spec.models
            if e.search == "one-at-a-time"
        }
        content = {
            "config": spec.model_dump(mode="json"),
            "winners": winners,
            "bases": bases,
            "statuses": statuses,
        }
        write_manifest(draft.result, "sweep", content | {"data": source.origin})
    return Tuned(str(place), statuses, winners, best["label"])
