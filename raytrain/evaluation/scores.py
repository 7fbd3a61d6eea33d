"""A run's test rows, and the errors on them of its model and of its baselines."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from raytrain.errors import RaytrainError, argument
from raytrain.evaluation.intervals import Floats, Labels
from raytrain.inference.stored_run import StoredRun
from raytrain.models.baselines.bias import BiasConfig, BiasScorer


@dataclass(frozen=True)
class HeldOutRows:
    """The n test rows of a run.

    Attributes:
        users: Each one's row in the run's tables by user, or -1.
        items: Its row in the tables by item, or -1.
        rating: Its rating.
        author: A number for each distinct user, whether or not the run knows them.
        activity: How many of the user's target reviews the model was fitted to.
        groups: Masks of the groups that are reported apart. None of them is empty.
    """

    users: Tensor
    items: Tensor
    rating: Floats
    author: Labels
    activity: Labels
    groups: dict[str, NDArray[np.bool_]]

    @classmethod
    def of(cls, run: StoredRun) -> "HeldOutRows":
        """Read a run's test rows, or say why it has none."""
        if run.manifest["all_rows"]:
            raise RaytrainError(
                f"{run.path} was fitted on all rows, the test rows too, so it has no test error; "
                f"evaluate a run trained without {argument('all_rows', True)}"
            )
        rows = run.test_rows
        if rows is None:
            raise RaytrainError(f"the data of {run.path} has no test rows")
        users = run.user_rows(rows["user"])
        items = run.item_rows(rows["item"])
        activity = run.weights["counts/target_reviews"][users].long().numpy()
        user_is_known = run.knows(users).numpy()
        item_is_known = (items >= 0).numpy()
        groups = {
            "known": user_is_known & item_is_known,
            "unknown_user": ~user_is_known,
            "unknown_item": ~item_is_known,
        }
        if run.info.n_domains > 1:
            groups |= {"warm": activity > 0, "cold": activity == 0}
        return cls(
            users=users,
            items=items,
            rating=rows["rating"].to_numpy(),
            author=rows["user"].combine_chunks().dictionary_encode().indices.to_numpy(),
            activity=activity,
            groups={name: members for name, members in groups.items() if members.any()},
        )


@dataclass(frozen=True)
class Residuals:
    """Each test row's prediction less its rating, for a run that predicts ratings."""

    rows: HeldOutRows
    model: Floats
    baselines: dict[str, Floats]

    @classmethod
    def of(cls, run: StoredRun, rows: HeldOutRows | None = None) -> "Residuals":
        """Predict the test rows with the model, the global mean, and the stored biases."""
        rows = rows or HeldOutRows.of(run)
        pairs = (rows.users, rows.items)
        predictions = {"mean": run.weights["biases/domain_mean"]}
        for name in ["item_biases", "biases"] if run.info.n_domains > 1 else ["biases"]:
            scorer = BiasScorer(BiasConfig(), run.weights.subset(name))
            predictions[name] = scorer.predict_ratings(*pairs, run.info.scale)
        baselines = {name: each.numpy() - rows.rating for name, each in predictions.items()}
        return cls(rows, run.predict_rows(*pairs).numpy() - rows.rating, baselines)


def has_test_error(run: StoredRun) -> bool:
    """Return whether `Residuals.of` applies to this run."""
    return run.task.predicts_ratings and run.test_rows is not None
