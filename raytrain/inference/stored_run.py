"""The content of a RUN: its weights, and the ids that their rows belong to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from raytrain.data import layout as data_layout
from raytrain.data.shard import TARGET, DataInfo
from raytrain.errors import RaytrainError, argument
from raytrain.io import layout
from raytrain.io.manifest import StoredFolder
from raytrain.io.paths import StoragePath
from raytrain.io.weights import Weights, read_weights
from raytrain.models.base import ModelConfig
from raytrain.models.building import build_scorer
from raytrain.models.registry import ModelClass
from raytrain.models.scorer import Scorer
from raytrain.models.tasks import TASKS, Task

Ids: TypeAlias = pa.Array | pa.ChunkedArray


def read_run_weights(folder: StoredFolder) -> Weights:
    """Read all of a run's weights, under `model/`, `counts/` and the baselines' names."""
    buckets = range(folder.manifest["buckets"])
    return read_weights(lambda name: folder.read(f"{layout.WEIGHTS}/{name}", bytes), buckets)


@dataclass(frozen=True, eq=False, repr=False)
class StoredRun:
    """One version of a RUN, whose files are read when they are first needed.

    Attributes:
        folder: The folder.
        model_class: The model that its manifest names.
        weights: What `read_run_weights` returned, or the same for new users.
        new_users: The `user` and `items` of those new users, who stand in for the run's own.
    """

    folder: StoredFolder
    model_class: ModelClass
    weights: Weights
    new_users: pa.Table | None = None

    @property
    def path(self) -> StoragePath:
        """Where the run is."""
        return self.folder.path

    @property
    def manifest(self) -> dict[str, Any]:
        """The run's manifest."""
        return self.folder.manifest

    @property
    def task(self) -> Task:
        """What the run's scores mean."""
        return TASKS[self.manifest["task"]]

    @cached_property
    def config(self) -> ModelConfig:
        """The settings that the model was trained with."""
        return self.model_class.Config.checked(self.manifest["config"], str(self.path))

    @cached_property
    def aspects(self) -> pa.Table:
        """The aspects of both domains."""
        return self.folder.read_parquet(data_layout.ASPECTS)

    @cached_property
    def info(self) -> DataInfo:
        """The facts about the DATA that the model was trained on."""
        scales = [(float(low), float(high)) for low, high in self.manifest["scales"]]
        return DataInfo(scales, self.manifest["n_words"], len(self.aspects))

    @cached_property
    def scorer(self) -> Scorer[Any]:
        """The fitted model."""
        return build_scorer(self.model_class, self.config, self.info, self.weights.subset("model"))

    @cached_property
    def items(self) -> pa.Table:
        """The id, domain and key of each row of the tables by item."""
        return self.folder.read_parquet(data_layout.ITEMS)

    @cached_property
    def users(self) -> pa.Array:
        """The id of each row of the tables by user."""
        return self._user_column("user")

    @cached_property
    def fitted_items(self) -> pa.Array:
        """For each user, the rows of the items whose reviews the model has read."""
        return self._user_column("items")

    @cached_property
    def test_items(self) -> pa.Array | None:
        """For each user, the rows of the items whose reviews were held out for testing."""
        return self._user_column("tested") if self.new_users is None else None

    def _user_column(self, name: str) -> pa.Array:
        if self.new_users is not None:
            return self.new_users[name].combine_chunks()
        files = map(layout.users_file, range(self.manifest["buckets"]))
        tables = [self.folder.read_parquet(file, [name]) for file in files]
        return pa.concat_tables(tables)[name].combine_chunks()

    @cached_property
    def test_rows(self) -> pa.Table | None:
        """The user, item and rating of each test row. None if no row was held out."""
        if self.manifest["all_rows"]:
            return None
        files = map(layout.test_file, range(self.manifest["buckets"]))
        rows = pa.concat_tables(self.folder.read_parquet(file) for file in files)
        return rows if len(rows) else None

    def user_rows(self, ids: Ids) -> Tensor:
        """Return each id's row in the tables by user, or -1."""
        return _find(ids, self.users)

    def item_rows(self, ids: Ids, domain: int = TARGET) -> Tensor:
        """Return each id's row in the tables by item, or -1 if that domain has no such item."""
        in_domain = pc.equal(self.items["domain"], domain)
        return _find(ids, pc.if_else(in_domain, self.items["item"], None))

    def user_row(self, user: str | int) -> Tensor:
        """Return one user's row, as a tensor of shape (1,), or refuse an unknown user."""
        rows = self.user_rows(one_id(user))
        if rows[0] < 0:
            raise RaytrainError(
                f"{self.path} has no user {str(user)!r}; "
                f"for a new user, pass their {argument('reviews')}"
            )
        return rows

    def knows(self, users: Tensor) -> Tensor:
        """Return whether the model has read any review by the user of each of these rows."""
        counted = "reviews" if self.model_class.uses_auxiliary else "target_reviews"
        return self.weights[f"counts/{counted}"][users] > 0

    def predict_rows(self, users: Tensor, items: Tensor) -> Tensor:
        """Return the predictions for pairs of rows: (n,), (n,) -> (n,)."""
        return self.task.predict(self.scorer, users, items, self.info)


def one_id(given: str | int) -> pa.Array:
    """Return an id as an array of one string. A shell may pass bytes that aren't text."""
    return pa.array([str(given).encode(errors="replace").decode()])


def _find(ids: Ids, known: Ids) -> Tensor:
    ids = ids.cast(known.type)
    rows = pc.index_in(ids, value_set=known, skip_nulls=True)
    if rows.null_count and pc.any(pc.ends_with(ids, ".0")).as_py():
        # pandas writes the id 7 as 7.0 once its column has had a missing value.
        whole = pc.replace_substring_regex(ids, r"^(-?\d+)\.0$", r"\1")
        rows = pc.coalesce(rows, pc.index_in(whole, value_set=known, skip_nulls=True))
    return torch.from_numpy(np.array(rows.fill_null(-1), dtype=np.int64))
