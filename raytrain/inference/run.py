"""`raytrain.load`: a finished RUN, opened for use. It needs neither Ray nor its DATA."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raytrain.config import checks_types
from raytrain.data import readers
from raytrain.data.readers.options import Columns
from raytrain.errors import RaytrainError
from raytrain.inference import explanation
from raytrain.inference.fold_in import fold_in
from raytrain.inference.on_dataset import predict_dataset
from raytrain.inference.predictions import predict_pairs, to_pandas
from raytrain.inference.stored_run import StoredRun, read_run_weights
from raytrain.inference.top_k import TopK
from raytrain.io.manifest import StoredFolder
from raytrain.io.paths import PathLike
from raytrain.models import registry
from raytrain.ops.allocator import tune_allocator

if TYPE_CHECKING:
    import pandas as pd
    from tensorly.cp_tensor import CPTensor


@dataclass(frozen=True, eq=False, repr=False)
class LoadedRun(StoredRun):
    """A fitted model. It can be passed wherever a RUN is wanted."""

    def __repr__(self) -> str:
        return f"<raytrain {self.manifest['model']} from {self.path}>"

    def __fspath__(self) -> str:
        if self.new_users is not None:
            raise RaytrainError(
                "a model with new users' reviews has no folder; call its own predict or recommend"
            )
        return str(self.path)

    @checks_types
    def predict(
        self, pairs: readers.Input, *, columns: Columns = None, encoding: str | None = None
    ) -> Any:
        """Predict for each (user, item) of a file or a table, and say whether each id was known.

        The result is a pandas table in their order, which keeps a pandas table's index and ids.
        A Ray Dataset gives a Dataset, with the predictions as further columns.
        """
        if readers.is_dataset(pairs):
            return predict_dataset(self, pairs, columns)
        table = readers.read_pairs(pairs, columns, encoding=encoding)
        return to_pandas(predict_pairs(self, table), pairs, columns)

    @checks_types
    def recommend(
        self, user: str | int | None = None, *, top: int = 10, popularity: float | None = None
    ) -> "pd.DataFrame":
        """List the best items that `user` has not reviewed. Without `user`, list everyone's."""
        top_k = TopK(self, top, popularity)
        users = top_k.all_users() if user is None else self.user_row(user)
        return pa.concat_tables(top_k.tables(users)).to_pandas()

    @checks_types
    def with_reviews(
        self,
        reviews: readers.Inputs,
        *,
        domain: str | None = None,
        columns: Columns = None,
        encoding: str | None = None,
    ) -> "LoadedRun":
        """Return the same model for the authors of `reviews`, in place of the users that it had."""
        options = readers.ReadOptions.checked({"columns": columns, "encoding": encoding}, "reviews")
        users, weights = fold_in(self, readers.read_reviews(reviews, options), domain)
        return replace(self, weights=weights, new_users=users)

    @checks_types
    def explain(self, user: str | int, item: str | int) -> explanation.Explanation:
        """List the aspects behind a prediction, for a model that has them."""
        return explanation.explain(self, str(user), str(item))

    def cp_tensors(self) -> "dict[str, dict[str, CPTensor]]":
        """Return a tensor model's factors, by tensor and then by "target" or "auxiliary"."""
        return explanation.cp_tensors(self)


@checks_types
def load(run: PathLike, *, model: type | None = None) -> LoadedRun:
    """Open a RUN.

    A user's model is imported by the name that it was trained under. `model` gives its class
    instead, for one that has moved or was defined in a script. No code is ever read from a run.
    """
    if isinstance(run, LoadedRun) and run.new_users is None and model is None:
        return run
    tune_allocator()
    folder = StoredFolder.open(run, "run")
    name = folder.manifest["model"]
    model_class = registry.require_model(name, model) if model else registry.model_class(name)
    return LoadedRun(folder, model_class, read_run_weights(folder))
