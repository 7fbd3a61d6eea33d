"""`raytrain.tune`: search on the validation rows, then train the winners as ordinary runs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from raytrain.config import checks_types
from raytrain.data.dataset import PreparedData
from raytrain.distributed import cluster, resources
from raytrain.errors import printable
from raytrain.io import layout
from raytrain.io.atomic import atomic_output, protect_inputs
from raytrain.io.manifest import StoredFolder, fingerprint, write_manifest
from raytrain.io.paths import PathLike, StoragePath
from raytrain.io.printing import table
from raytrain.models.registry import source_digest
from raytrain.models.shipping import ShippedModels
from raytrain.models.tasks import TASKS
from raytrain.training.job import Job, require_trainable
from raytrain.training.memory import estimate_memory
from raytrain.tuning.ledger import Ledger
from raytrain.tuning.loggers import connect_loggers, require_installed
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
    callbacks: Sequence[Any] = (),
) -> Tuned:
    """Run the sweep `config`: a YAML file, the name of a built-in one, or a mapping.

    Repeating the call resumes it. `callbacks` are Ray Tune's.
    """
    spec = read_spec(config)
    source = PreparedData.open(data)
    sweep = StoragePath.of(out)
    all_changes = wanted_changes(spec, source)
    require_installed(spec)
    protect_inputs(sweep, data, config)

    with ExitStack() as stack:
        nodes = stack.enter_context(resources.available_nodes(address, source.path, sweep))
        asked = spec.resources
        placement = resources.place_workers(nodes, asked.workers, asked.gpus, asked.cpus)
        output = atomic_output(sweep, "sweep", overwrite=overwrite, job=_fingerprint(spec, source))
        draft = stack.enter_context(output)
        variants = {
            variant_name(changes): make_variant(changes, source, draft.work / "data", address)
            for changes in all_changes
        }
        for variant in variants.values():
            _require_trainable(spec, variant, placement, nodes)

        with cluster.connect(address):
            from raytrain.tuning.rounds import Rounds  # These import Ray.
            from raytrain.tuning.trial import SweepContext

            shipped = ShippedModels.pack({entry.model for entry in spec.models})
            for_trials = spec.model_copy(update={"loggers": {}})  # Their keys stay in this process.
            context = SweepContext(for_trials, variants, placement, draft.work, shipped)
            rounds = Rounds(context, draft, placement.jobs_at_once(nodes))
            with connect_loggers(spec, sweep.name) as loggers:
                ledger = rounds.search([*callbacks, *loggers])
            winners = rounds.refit_best(ledger)
        statuses = _write_results(draft.result, spec, source, ledger, winners)
    return Tuned(str(sweep), spec.task.name, statuses, winners)


def _fingerprint(spec: Spec, data: PreparedData) -> str:
    """Return a digest of all that decides the sweep's results."""
    settings = spec.model_dump(mode="json", exclude={"resources", "concurrency"})
    code = [source_digest(entry.model) for entry in spec.models]
    return fingerprint([settings, code, data.identity])


def _require_trainable(
    spec: Spec, data: PreparedData, placement: resources.Placement, nodes: list[resources.Node]
) -> None:
    """Check each model at its first point. A later one may need more, and then crashes alone."""
    for entry in spec.models:
        require_trainable(entry.model, data, placement.workers)
        if not placement.gpus:
            settings = entry.config(entry.first_point).model_dump(mode="json")
            job = Job(entry.model, entry.preset or "default", settings, data, seed=0)
            estimate_memory(job).require(placement.workers, nodes)


def _write_results(
    folder: StoragePath,
    spec: Spec,
    data: PreparedData,
    ledger: Ledger,
    winners: list[dict[str, Any]],
) -> dict[str, int]:
    """Write the table of trials and the manifest. Returns how many trials ended in each way."""
    checksums = {layout.TRIALS: (folder / layout.TRIALS).write_parquet(ledger.table())}
    for run in [layout.BEST_RUN, *(name for winner in winners for name in winner["runs"])]:
        of_run = StoredFolder.open(folder / run, "run").manifest["files"]
        checksums |= {f"{run}/{name}": checksum for name, checksum in of_run.items()}
    statuses = dict(Counter[str](record.status for record in ledger.values()))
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
