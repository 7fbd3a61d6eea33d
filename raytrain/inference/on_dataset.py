"""Predictions for the rows of a Ray Dataset."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import torch

from raytrain.data import readers
from raytrain.data.readers.options import Columns
from raytrain.errors import RaytrainError
from raytrain.inference.predictions import PREDICTION_COLUMNS, predict_any_pairs, predict_pairs
from raytrain.inference.stored_run import StoredRun
from raytrain.io.manifest import StoredFolder
from raytrain.io.weights import Weights
from raytrain.models import registry
from raytrain.models.shipping import ShippedModels
from raytrain.ops.allocator import tune_allocator

if TYPE_CHECKING:
    from ray.data import Dataset

_CHECKED_ROWS = 10_000
_ADDED_COLUMNS = PREDICTION_COLUMNS[2:]


def predict_dataset(
    run: StoredRun, pairs: "Dataset", columns: Columns, new_users: StoredRun | None = None
) -> "Dataset":
    """Return a lazy Dataset of the rows of `pairs`, with their predictions as further columns.

    The first rows are read now, to find the columns and to refuse ids that the run doesn't know.
    """
    import ray

    from raytrain.distributed.nodes import require_shared

    batches = pairs.limit(_CHECKED_ROWS).iter_batches(
        batch_size=_CHECKED_ROWS, batch_format="pyarrow"
    )
    first_rows: Any = next(iter(batches), None)
    if first_rows is None:
        return pairs
    if taken := [name for name in _ADDED_COLUMNS if name in first_rows.column_names]:
        raise RaytrainError(f"the pairs have a column {taken[0]!r} already; rename it or drop it")
    names = readers.pair_columns(first_rows, columns)
    if new_users is None:  # Their pairs may all come later.
        predict_pairs(run, readers.read_pairs(first_rows, names))

    require_shared(run.path)
    parcels = ray.put([_Parcel.of(each) for each in (run, new_users) if each is not None])

    def predict(batch: Any) -> Any:  # Ray's dashboard names the stage after this function.
        return _with_predictions(batch, names, parcels)

    return pairs.map_batches(predict, batch_size=None, batch_format="pyarrow")


@dataclass(frozen=True)
class _Parcel:
    """A loaded run, in a form that a worker can open even if it lacks the model's file."""

    folder: StoredFolder
    model: str
    shipped: ShippedModels
    weights: Weights
    new_users: pa.Table | None

    @classmethod
    def of(cls, run: StoredRun) -> "_Parcel":
        name = registry.model_name(run.model_class)
        return cls(run.folder, name, ShippedModels.pack([name]), run.weights, run.new_users)

    def open(self) -> StoredRun:
        self.shipped.install()
        model_class = registry.model_class(self.model)
        return StoredRun(self.folder, model_class, self.weights, self.new_users)


_opened: dict[Any, list[StoredRun]] = {}  # A worker opens a run once for all its tasks.


def _with_predictions(batch: pa.Table, names: dict[str, str], parcels: Any) -> pa.Table:
    import ray

    if parcels not in _opened:
        tune_allocator()
        torch.set_num_threads(1)
        _opened.clear()
        _opened[parcels] = [parcel.open() for parcel in ray.get(parcels)]
    run, *new_users = _opened[parcels]
    if len(batch):
        pairs = readers.read_pairs(batch.select(list(names.values())), names)
    else:
        pairs = pa.schema({role: pa.large_string() for role in names}).empty_table()
    found = predict_any_pairs(run, pairs, *new_users)
    for name in _ADDED_COLUMNS:
        batch = batch.append_column(name, found[name])
    return batch
