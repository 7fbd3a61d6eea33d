"""`raytrain.tune`: search on the validation rows, then train the winners as ordinary runs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from raytrain.config import checks_types
from raytrain.data.dataset import PreparedData
from raytrain.distributed import cluster, resources
from raytrain.errors import RaytrainError, printable
from raytrain.io import layout
from raytrain.io.atomic import atomic_output, protect_inputs
from raytrain.io.manifest import StoredFolder, fingerprint, write_manifest
from raytrain.io.paths import PathLike, StoragePath
from raytrain.io.printing import table
from raytrain.models.shipping import ShippedModels
from raytrain.models.source import source_digest
from raytrain.models.tasks import TASKS
from raytrain.training.job import Job, require_trainable
from raytrain.training.memory import require_memory
from raytrain.tuning.context import SweepContext
from raytrain.tuning.journal import Journal
from raytrain.tuning.loggers import connect_loggers, require_installed
from raytrain.tuning.results import TrialRecord, trials_table
from raytrain.tuning.spec import Spec, read_spec
from raytrain.tuning.variants import make_variant, variant_name, wanted_changes


@dataclass(frozen=True)
class Tuned:
    """Where a sweep is and what it found. It can be passed wherever a SWEEP is wanted."""

    sweep: str
    task: str
    statuses: dict[str, int]  # How many trials ended in each way.
    winners: list[dict[str, Any]]  # Each model's best point on each variant.

    @property
    def best(self) -> str:
        """The path of the best run."""
        return f"{self.sweep}/{layout.BEST_RUN}"

    def __fspath__(self) -> str:
        return self.sweep

    def __str__(self) -> str:
        task = TASKS[self.task]
        statuses = ", ".join(f"{count:,} {status}" for status, count in self.statuses.items())
        rows = [
            [each["label"], each["variant"], each[task.valid_key], _spell(each["settings"])]
            for each in self.winners
        ]
        best_label = next(winner["label"] for winner in self.winners if winner["best"])
        parts = [
            f"{sum(self.statuses.values()):,} trials: {statuses}",
            table(["model", "data", f"validation {task.label}", "best settings"], rows),
            printable(f"{self.best} is a run of {best_label}"),
        ]
        return "\n\n".join(parts)


def _spell(settings: Mapping[str, Any]) -> str:
    return " ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in settings.items()
    )


@checks_types
def tune(
    config: PathLike | Mapping[str, Any],
    data: PathLike,
    out: PathLike,
    *,
    address: str | None = None,
    overwrite: bool = False,
    searcher: Any = None,
    scheduler: Any = None,
    callbacks: Sequence[Any] = (),
) -> Tuned:
    """Run the sweep `config`: a YAML file, the name of a built-in one, or a mapping.

    Repeating the call resumes it. `searcher`, `scheduler` and `callbacks` are Ray Tune's. The
    first two take the place of the sweep's own, and each model and variant gets a copy of them.
    """
    _check_tune_objects(searcher, scheduler, callbacks)
    spec = read_spec(config, has_searcher=searcher is not None, has_scheduler=scheduler is not None)
    source = PreparedData.open(data)
    sweep = StoragePath.of(out)
    all_changes = wanted_changes(spec, source)
    require_installed(spec)
    protect_inputs(sweep, data, config)

    with ExitStack() as stack:
        nodes = stack.enter_context(resources.available_nodes(address, source.path, sweep))
        asked = spec.resources
        placement = resources.place_workers(nodes, asked.workers, asked.gpus, asked.cpus)
        job = _fingerprint(spec, source, [searcher, scheduler])
        draft = stack.enter_context(atomic_output(sweep, "sweep", overwrite=overwrite, job=job))
        variants = {
            variant_name(changes): make_variant(changes, source, draft.work / "data", address)
            for changes in all_changes
        }
        for variant in variants.values():
            _require_trainable(spec, variant, placement, nodes)

        with cluster.connect(address):
            from raytrain.tuning.experiments import plan_experiments  # These import Ray.
            from raytrain.tuning.rounds import Rounds

            context = SweepContext(
                spec=spec.model_copy(update={"loggers": {}}),
                variants=variants,
                placement=placement,
                shipped=ShippedModels.pack({entry.model for entry in spec.models}),
                work=draft.work,
                journal=Journal(draft.work / "trials"),
                reports_every_epoch=bool(searcher or scheduler or callbacks or spec.loggers),
            )
            rounds = Rounds(context, draft)
            experiments = plan_experiments(spec, list(variants), searcher, scheduler)
            with connect_loggers(spec, sweep.name) as loggers:
                records = rounds.search(experiments, [*callbacks, *loggers])
            records, winners = rounds.refit_best(records)
        statuses = _write_results(draft.result, spec, source, records, winners)
    return Tuned(str(sweep), spec.task.name, statuses, winners)


def _check_tune_objects(searcher: Any, scheduler: Any, callbacks: Sequence[Any]) -> None:
    if searcher is None and scheduler is None and not callbacks:
        return
    from ray.tune import Callback
    from ray.tune.schedulers import TrialScheduler
    from ray.tune.search import SearchAlgorithm, Searcher

    given = [
        ("searcher", searcher, Searcher | SearchAlgorithm | None),
        ("scheduler", scheduler, TrialScheduler | None),
        *(("callbacks", callback, Callback) for callback in callbacks),
    ]
    for name, value, kind in given:
        if not isinstance(value, kind):
            raise RaytrainError(
                f"tune: `{name}` takes an object of Ray Tune's, not {type(value).__name__}"
            )


def _fingerprint(spec: Spec, data: PreparedData, tune_objects: list[Any]) -> str:
    """Return a digest of all that decides the sweep's results."""
    settings = spec.model_dump(mode="json", exclude={"resources", "concurrency"})
    code = [source_digest(entry.model) for entry in spec.models]
    objects = [_describe(each) for each in tune_objects if each is not None]
    return fingerprint([settings, code, objects, data.identity])


def _describe(tune_object: Any) -> list[Any]:
    """Return a searcher's or a scheduler's class and numbers. Its other state may be random."""
    attributes = vars(tune_object).items()
    numbers = {name: value for name, value in attributes if isinstance(value, int | float)}
    return [type(tune_object).__name__, numbers]


def _require_trainable(
    spec: Spec, data: PreparedData, placement: resources.Placement, nodes: list[resources.Node]
) -> None:
    """Check each model at its first point. A later one that doesn't fit is refused alone."""
    for entry in spec.models:
        require_trainable(entry.model, data, placement.workers)
        settings = entry.config(entry.first_point).model_dump(mode="json")
        job = Job(entry.model, entry.preset or "default", settings, data, seed=0)
        require_memory(job, placement, nodes)


def _write_results(
    folder: StoragePath,
    spec: Spec,
    data: PreparedData,
    records: list[TrialRecord],
    winners: list[dict[str, Any]],
) -> dict[str, int]:
    """Write the table of trials and the manifest. Returns how many trials ended in each way."""
    trials = trials_table(records, spec.task)
    checksums = {layout.TRIALS: (folder / layout.TRIALS).write_parquet(trials)}
    for run in [layout.BEST_RUN, *(name for winner in winners for name in winner["runs"])]:
        of_run = StoredFolder.open(folder / run, "run").manifest["files"]
        checksums |= {f"{run}/{name}": checksum for name, checksum in of_run.items()}
    statuses = dict(Counter[str](record.status for record in records))
    one_at_a_time = [entry for entry in spec.models if entry.search == "one-at-a-time"]
    content = {
        "config": spec.model_dump(mode="json"),
        "task": spec.task.name,
        "winners": winners,
        "bases": {entry.label: entry.normalised({}) for entry in one_at_a_time},
        "statuses": statuses,
        "data": data.origin,
    }
    write_manifest(folder, "sweep", content, checksums)
    return statuses
