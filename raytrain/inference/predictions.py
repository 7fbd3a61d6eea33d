"""Predictions for pairs of ids."""

from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from raytrain.data import readers
from raytrain.data.readers.options import Columns
from raytrain.errors import RaytrainError, argument
from raytrain.inference.stored_run import StoredRun
from raytrain.io import progress

if TYPE_CHECKING:
    import pandas as pd

PREDICTION_COLUMNS = ["user", "item", "prediction", "user_known", "item_known"]
_HARDLY_ANY = 0.05
_ENOUGH_TO_TELL = 5  # Pairs. With fewer, unknown ids are more likely a question than a mistake.


def predict_pairs(run: StoredRun, pairs: pa.Table, new_users: StoredRun | None = None) -> pa.Table:
    """Return PREDICTION_COLUMNS for a table of `user` and `item`, unless hardly any is known.

    `new_users` is the same run with other users, who take the place of any with the same id.
    """
    if new_users is not None and not (new_users.user_rows(pairs["user"]) >= 0).any():
        example = new_users.users[0].as_py()
        raise RaytrainError(f"no pair is for an author of the reviews, such as {example!r}")
    found = predict_any_pairs(run, pairs, new_users)
    _require_some_known(run, found)
    return found


def predict_any_pairs(
    run: StoredRun, pairs: pa.Table, new_users: StoredRun | None = None
) -> pa.Table:
    """Like `predict_pairs`, for a part of the pairs, in which no id needs to be known."""
    found = _predict(run, pairs)
    if new_users is None:
        return found
    is_new = (new_users.user_rows(pairs["user"]) >= 0).numpy()
    theirs = _predict(new_users, pairs)
    columns = [pc.if_else(is_new, theirs[name], found[name]) for name in PREDICTION_COLUMNS]
    return pa.table(columns, PREDICTION_COLUMNS)


def _predict(run: StoredRun, pairs: pa.Table) -> pa.Table:
    users = run.user_rows(pairs["user"])
    items = run.item_rows(pairs["item"])
    results = [run.predict_rows(users, items), run.knows(users), items >= 0]
    columns = [pairs["user"], pairs["item"], *(result.numpy() for result in results)]
    return pa.table(columns, PREDICTION_COLUMNS)


def _require_some_known(run: StoredRun, found: pa.Table) -> None:
    if not len(found):
        return
    known = {side: found[f"{side}_known"].to_numpy().mean() for side in ("user", "item")}
    scarce = [side for side, share in known.items() if share < _HARDLY_ANY]
    if len(scarce) == 2 and len(found) >= _ENOUGH_TO_TELL:
        cause = "is this the right run?"
        if (run.user_rows(found["item"]) >= 0).float().mean() > _HARDLY_ANY:
            cause = f"the columns look swapped: name them with {argument('columns')}"
        raise RaytrainError(
            f"{run.path} knows {known['user']:.0%} of the pairs' users and {known['item']:.0%} of "
            f"their items, so the predictions would be one constant; {cause}"
        )
    for side in scarce:
        progress.say(
            f"The run knows {known[side]:.0%} of the pairs' {side}s; "
            f"the others count as an average {side}"
        )


def to_pandas(found: pa.Table, pairs: Any, columns: Columns) -> "pd.DataFrame":
    """Convert predictions. If `pairs` was a table, they get its own ids, and pandas' index too."""
    result = found.to_pandas()
    if not readers.is_table(pairs):
        return result
    names = readers.pair_columns(pairs, columns)
    if hasattr(pairs, "iloc"):
        result.index = pairs.index
        labels = {str(label): label for label in [*pairs.index.names, *pairs.columns]}
        for role, name in names.items():
            label = labels[name]
            ids = pairs[label] if label in pairs.columns else pairs.index.get_level_values(label)
            result[role] = ids.array
    else:
        for role, name in names.items():
            result[role] = pa.table(pairs)[name].to_pandas()
    return result
