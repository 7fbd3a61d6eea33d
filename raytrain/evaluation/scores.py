"""A run's test rows, with its own errors and those of its baselines."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from raytrain.errors import RaytrainError, argument
from raytrain.evaluation.intervals import Floats, Labels
from raytrain.inference.run import Fitted
from raytrain.models.base import predict
from raytrain.models.baselines.bias import Bias, BiasConfig


@dataclass(frozen=True)
class Scores:
    rows: pa.Table  # user, item, rating
    users: Tensor  # Rows of the run's tables, or -1.
    items: Tensor
    author: Labels  # A number for each distinct user, known or not.
    errors: Floats
    baselines: dict[str, Floats]
    activity: Labels  # The user's reviews in the target domain that the model was fitted to.
    groups: dict[str, NDArray[np.bool_]]

    @classmethod
    def of(cls, fitted: Fitted) -> "Scores":
        if fitted.manifest["all_rows"]:
            raise RaytrainError(
                f"{fitted.place} was fitted on all rows, the test rows too, so it has no test "
                f"error; evaluate a run trained without {argument('all_rows', True)}"
            )
        rows = fitted.by_bucket("test", ["user", "item", "rating"])
        if not len(rows):
            raise RaytrainError(f"the data of {fitted.place} has no test rows")
        users, items, weights = (
            fitted.user_rows(rows["user"]),
            fitted.item_rows(rows["item"]),
            fitted.weights,
        )
        rating = rows["rating"].to_numpy()
        activity = weights["counts/target_reviews"][users].long().numpy()
        known_user, known_item = fitted.knows(users).numpy(), (items >= 0).numpy()
        groups = {
            "known": known_user & known_item,
            "unknown_user": ~known_user,
            "unknown_item": ~known_item,
        }
        names = ["biases"]
        if len(fitted.manifest["scales"]) > 1:
            groups |= {"warm": activity > 0, "cold": activity == 0}
            names.insert(0, "item_biases")
        baselines = {"mean": weights["biases/domain_mean"].expand(len(items))} | {
            name: predict(Bias, BiasConfig(), weights.part(name), users, items, fitted.scale)
            for name in names
        }
        return cls(
            rows,
            users,
            items,
            author=rows["user"].combine_chunks().dictionary_encode().indices.to_numpy(),
            errors=fitted.score(users, items).numpy() - rating,
            baselines={name: scores.numpy() - rating for name, scores in baselines.items()},
            activity=activity,
            groups={name: members for name, members in groups.items() if members.any()},
        )
