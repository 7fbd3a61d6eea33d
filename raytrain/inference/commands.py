"""`raytrain.predict`, `raytrain.recommend` and `raytrain.explain`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import torch

from raytrain.config import checks_types
from raytrain.data import readers, writers
from raytrain.data.readers.options import Columns
from raytrain.distributed import cluster
from raytrain.distributed.nodes import require_shared
from raytrain.errors import RaytrainError, argument
from raytrain.inference.explanation import Explanation
from raytrain.inference.on_dataset import predict_dataset
from raytrain.inference.predictions import PREDICTION_COLUMNS, predict_pairs, to_pandas
from raytrain.inference.run import LoadedRun, load
from raytrain.inference.stored_run import StoredRun, read_run_weights
from raytrain.inference.top_k import LIST_COLUMNS, TopK
from raytrain.io.atomic import check_overwrite, protect_inputs
from raytrain.io.manifest import StoredFolder
from raytrain.io.paths import PathLike, StoragePath, storage_errors
from raytrain.models import registry
from raytrain.models.shipping import ShippedModels
from raytrain.ops.allocator import tune_allocator

if TYPE_CHECKING:
    import pandas as pd

_USERS_A_TASK = 20_000
_RAY_FROM_PAIRS = 2_000_000_000


@checks_types
def predict(
    run: PathLike,
    pairs: readers.Input,
    out: PathLike | None = None,
    *,
    reviews: readers.Inputs | None = None,
    domain: str | None = None,
    columns: Columns = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> Any:
    """Predict for each (user, item) of `pairs`, in order, and write that to `out` if it is given.

    The authors of `reviews` are described by those reviews, and not by what the run knew of them.
    The result is a pandas table. For a Ray Dataset it is that Dataset, with further columns.
    """
    if readers.is_dataset(pairs) and out is not None:
        raise RaytrainError(
            "`out` is not for a Ray Dataset; write the result with one of its own methods, "
            "such as `write_parquet`"
        )
    model = load(run)
    path = _check_output(out, PREDICTION_COLUMNS, overwrite, model, pairs, reviews)
    named = readers.ReadOptions.checked({"columns": columns}, "predict").columns
    of_pairs = {role: name for role, name in named.items() if role in ("user", "item")}
    new_users = None
    if reviews is not None:
        new_users = model.with_reviews(reviews, domain=domain, columns=named, encoding=encoding)
    if readers.is_dataset(pairs):
        return predict_dataset(model, pairs, of_pairs, new_users)
    table = readers.read_pairs(pairs, of_pairs, encoding=encoding)
    found = predict_pairs(model, table, new_users)
    if path:
        writers.write_table(found, path)
    return to_pandas(found, pairs, of_pairs)


@checks_types
def recommend(
    run: PathLike,
    *,
    user: str | int | None = None,
    all: bool = False,
    reviews: readers.Inputs | None = None,
    top: int = 10,
    out: PathLike | None = None,
    popularity: float | None = None,
    domain: str | None = None,
    columns: Columns = None,
    encoding: str | None = None,
    address: str | None = None,
    overwrite: bool = False,
) -> "pd.DataFrame | None":
    """List the best unreviewed items for one `user`, for `all`, or for the authors of `reviews`.

    With `out` the lists are streamed to that file, and nothing is returned.
    """
    if [user is not None, all, reviews is not None].count(True) != 1:
        choices = f"{argument('user')}, {argument('all', True)} and {argument('reviews')}"
        raise RaytrainError(f"give exactly one of {choices}")
    model = load(run)
    path = _check_output(out, LIST_COLUMNS, overwrite, model, reviews)
    if reviews is not None:
        model = model.with_reviews(reviews, domain=domain, columns=columns, encoding=encoding)
    top_k = TopK(model, top, popularity)
    if all:
        tables = _lists_of_everyone(top_k, address)
    else:
        tables = top_k.tables(top_k.all_users() if user is None else model.user_row(user))
    if path is None:
        return pa.concat_tables(tables).to_pandas()
    writers.write_table(tables, path)
    return None


@checks_types
def explain(run: PathLike, user: str | int, item: str | int) -> Explanation:
    """List the aspects behind a prediction, each with its concern and its rating."""
    return load(run).explain(user, item)


def _check_output(
    out: PathLike | None, header: list[str], overwrite: bool, run: LoadedRun, *inputs: object
) -> StoragePath | None:
    """Refuse an `out` that would replace an input, or any file that lacks this command's header."""
    if out is None:
        return None
    path = writers.check_output(out)
    with storage_errors("list the input files"):
        protect_inputs(path, [readers.input_files(given) for given in inputs])
    protect_inputs(path, [run.path / name for name in run.manifest["files"]])
    check_overwrite(path, lambda file: writers.written_columns(path, file) == header, overwrite)
    return path


def _lists_of_everyone(top_k: TopK, address: str | None) -> Iterator[pa.Table]:
    run = top_k.run
    n_users = len(run.users)
    n_pairs = n_users * len(top_k.candidates(n_users))
    if not cluster.is_named(address) and n_pairs < _RAY_FROM_PAIRS:
        yield from top_k.tables(top_k.all_users())
        return
    name = registry.model_name(run.model_class)
    task = _ListsTask(run.folder, name, ShippedModels.pack([name]), top_k.top, top_k.popularity)
    with cluster.connect(address):
        from raytrain.distributed.ray_data import map_tables

        require_shared(run.path)
        yield from map_tables("recommend", task, range(0, n_users, _USERS_A_TASK))


@dataclass(frozen=True)
class _ListsTask:
    """Makes the lists of a block of users, on a Ray worker."""

    folder: StoredFolder
    model: str
    shipped: ShippedModels
    top: int
    popularity: float

    def __call__(self, first_user: int) -> pa.Table:
        if self.folder.version not in _loaded:  # A worker loads a run once for all its tasks.
            tune_allocator()
            torch.set_num_threads(1)
            self.shipped.install()
            _loaded.clear()
            weights = read_run_weights(self.folder)
            model_class = registry.model_class(self.model)
            _loaded[self.folder.version] = StoredRun(self.folder, model_class, weights)
        top_k = TopK(_loaded[self.folder.version], self.top, self.popularity)
        users = top_k.all_users()
        block = users[first_user : first_user + _USERS_A_TASK]
        return pa.concat_tables(top_k.tables(block, top_k.candidates(len(users))))


_loaded: dict[int, StoredRun] = {}
