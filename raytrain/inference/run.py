"""A finished RUN, opened for use. It needs neither Ray nor the DATA that it was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from raytrain.errors import RaytrainError
from raytrain.io.folders import bucket_name, read_manifest
from raytrain.models.base import Model, ModelConfig, Weights, predict
from raytrain.models.registry import model_class
from raytrain.data.shard import TARGET
from raytrain.io.paths import StoragePath, PathLike
from raytrain.io.weights import read_weights

if TYPE_CHECKING:
    import pandas as pd
    from tensorly.cp_tensor import CPTensor

    from raytrain.data.readers import Input, Inputs
    from raytrain.inference.explanation import Explanation


def load(run: PathLike) -> "Fitted":
    """Open a RUN."""
    place = StoragePath.of(run)
    manifest = read_manifest(place, "run")
    weights = read_weights(
        place / "weights", list(range(manifest["buckets"])), manifest["checksums"]
    )
    return Fitted(place, manifest, weights)


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    place: StoragePath
    manifest: dict[str, Any]
    weights: Weights  # Under model/, biases/, item_biases/ and counts/.
    newcomers: pa.Table | None = None  # Users, with their items, who stand in for the RUN's own.

    def __repr__(self) -> str:
        return f"<raytrain {self.manifest['model']} from {self.place}>"

    def __fspath__(self) -> str:
        if self.newcomers is not None:
            raise RaytrainError(
                "a model with new users' reviews has no folder; call its own predict or recommend"
            )
        return str(self.place)

    @property
    def model(self) -> type[Model[Any]]:
        return model_class(self.manifest["model"])

    @cached_property
    def config(self) -> ModelConfig:
        return self.model.Config.checked(self.manifest["config"], str(self.place))

    @property
    def scale(self) -> tuple[float, float]:
        low, high = self.manifest["scales"][TARGET]
        return low, high

    @property
    def has_test_rows(self) -> bool:
        return not self.manifest["all_rows"] and len(self.by_bucket("test", ["rating"])) > 0

    def by_bucket(self, folder: str, columns: list[str]) -> pa.Table:
        files = (
            self.place / folder / f"{bucket_name(bucket)}.parquet"
            for bucket in range(self.manifest["buckets"])
        )
        return pa.concat_tables(file.read_parquet(columns) for file in files)

    def _user_column(self, name: str) -> pa.Array:
        return (self.by_bucket("users", [name]) if self.newcomers is None else self.newcomers)[
            name
        ].combine_chunks()

    @cached_property
    def users(self) -> pa.Array:
        """The id of each row of the tables that are indexed by user."""
        return self._user_column("user")

    @cached_property
    def reviewed(self) -> pa.Array:
        """For each user, the rows of the items whose reviews the model has read."""
        return self._user_column("items")

    @cached_property
    def tested(self) -> pa.Array | None:
        """The same for the reviews that were held out for testing."""
        return self._user_column("tested") if self.newcomers is None else None

    @cached_property
    def items(self) -> pa.Table:
        """The id, domain and key of each row of the tables that are indexed by item."""
        return (self.place / "items.parquet").read_parquet()

    def user_rows(self, ids: pa.Array | pa.ChunkedArray) -> Tensor:
        """-1 for an id that the RUN doesn't have."""
        return _rows(ids, self.users)

    def item_rows(self, ids: pa.Array | pa.ChunkedArray, domain: int = TARGET) -> Tensor:
        return _rows(
            ids, pc.if_else(pc.equal(self.items["domain"], domain), self.items["item"], None)
        )

    def knows(self, users: Tensor) -> Tensor:
        """Whether the model has read any review by each of these rows' users."""
        return (
            self.weights[
                "counts/reviews" if self.model.uses_auxiliary else "counts/target_reviews"
            ][users]
            > 0
        )

    @cached_property
    def own_weights(self) -> Weights:
        return self.weights.part("model")

    def score(self, users: Tensor, items: Tensor) -> Tensor:
        return predict(self.model, self.config, self.own_weights, users, items, self.scale)

    def predict(
        self, pairs: "Input", *, columns: Mapping[str, str] | None = None
    ) -> "pd.DataFrame":
        """A rating for each (user, item) of a file or a table, in its order, and whether each id was known."""
        from raytrain.data.readers import read_pairs

        return self.predict_table(read_pairs(pairs, columns)).to_pandas()

    def predict_table(self, pairs: pa.Table) -> pa.Table:
        users, items = self.user_rows(pairs["user"]), self.item_rows(pairs["item"])
        found = {
            "prediction": self.score(users, items),
            "user_known": self.knows(users),
            "item_known": items >= 0,
        }
        return pa.table(
            {"user": pairs["user"], "item": pairs["item"]}
            | {k: v.numpy() for k, v in found.items()}
        )

    def recommend(
        self, user: str | int | None = None, *, top: int = 10, popularity: float | None = None
    ) -> "pd.DataFrame":
        """The best items that `user` has not reviewed; without `user`, for everyone."""
        from raytrain.inference.ranking import Ranker

        ranker = Ranker(self, top, popularity)
        rows = ranker.everyone() if user is None else self.row_of(user)
        return pa.concat_tables(ranker.tables(rows)).to_pandas()

    def row_of(self, user: str | int) -> Tensor:
        if isinstance(user, list | tuple | set):
            raise RaytrainError("give one user at a time, or none for everyone")
        rows = self.user_rows(one_id(user))
        if rows[0] < 0:
            raise RaytrainError(
                f"{self.place} has no user {str(user)!r}; for a new user, pass their --reviews"
            )
        return rows

    def with_reviews(
        self,
        reviews: "Inputs",
        *,
        domain: str | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> "Fitted":
        """The same model for the authors of `reviews`, in place of the users that it was trained on."""
        from raytrain.inference.newcomers import fold_in

        users, weights = fold_in(self, reviews, domain, columns)
        return replace(self, weights=weights, newcomers=users)

    def explain(self, user: str | int, item: str | int) -> "Explanation":
        """The aspects behind a prediction of `rb-jtf`."""
        from raytrain.inference.explanation import explain

        return explain(self, str(user), str(item))

    def cp_tensors(self) -> "dict[str, dict[str, CPTensor]]":
        """`rb-jtf`'s factors, as `[tensor][domain]`: "rating" or "concern", and "target" or "auxiliary"."""
        from raytrain.inference.explanation import cp_tensors

        return cp_tensors(self)


def one_id(given: str | int) -> pa.Array:
    return pa.array(
        [str(given).encode(errors="replace").decode()]
    )  # A shell may pass bytes that aren't text.


def _rows(ids: pa.Array | pa.ChunkedArray, known: pa.Array | pa.ChunkedArray) -> Tensor:
    places = pc.index_in(ids.cast(known.type), value_set=known, skip_nulls=True).fill_null(-1)
    return torch.from_numpy(np.array(places, dtype=np.int64))
