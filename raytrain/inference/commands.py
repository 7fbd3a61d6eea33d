"""`raytrain.predict`, `raytrain.recommend` and `raytrain.explain`."""

from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import torch

from raytrain.distributed import cluster
from raytrain.data import readers
from raytrain.io import progress
from raytrain.errors import RaytrainError
from raytrain.inference.run import Fitted, load
from raytrain.io.folders import protect, spare
from raytrain.data.writers import written_columns
from raytrain.inference.ranking import Ranker
from raytrain.io.paths import StoragePath, PathLike

if TYPE_CHECKING:
    import pandas as pd

    from raytrain.inference.explanation import Explanation

_RESULTS = (
    ["user", "item", "prediction", "user_known", "item_known"],
    ["user", "rank", "item", "prediction", "item_reviews"],
)
_HARDLY_ANY = 0.05
_ENOUGH_TO_TELL = 5  # Pairs. With fewer, unknown ids are more likely a question than a mistake.
_USERS_A_TASK = 20_000
_RAY_FROM_PAIRS = 2_000_000_000


def predict(
    run: PathLike,
    pairs: readers.Input,
    out: PathLike | None = None,
    *,
    reviews: readers.Inputs | None = None,
    domain: str | None = None,
    columns: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> "pd.DataFrame":
    """A rating for each (user, item) of `pairs`, in order. With `reviews`, their authors are described by those."""
    place = _output(out, overwrite, run, pairs, reviews)
    named = readers.ReadOptions.checked({"columns": columns}, "--column").columns
    fitted, table = (
        load(run),
        readers.read_pairs(
            pairs, {role: named[role] for role in ("user", "item") if role in named}
        ),
    )
    found = fitted.predict_table(table)
    if reviews is not None:
        newcomers = fitted.with_reviews(reviews, domain=domain, columns=named)
        is_new, theirs = (
            (newcomers.user_rows(table["user"]) >= 0).numpy(),
            newcomers.predict_table(table),
        )
        if not is_new.any():
            raise RaytrainError(
                f"no pair is for an author of the reviews, such as {newcomers.users[0].as_py()!r}"
            )
        found = pa.table(
            {name: pc.if_else(is_new, theirs[name], found[name]) for name in found.column_names}
        )
    _require_some_known(fitted, found)
    if place:
        readers.write_table(found, place)
    return found.to_pandas()


def _output(
    out: PathLike | None, overwrite: bool, run: PathLike, *inputs: object
) -> StoragePath | None:
    if out is None:
        return None
    place, folder = readers.check_output(out), StoragePath.of(run)
    protect(place, *inputs, [folder / name for name in ("items.parquet", "history.parquet")])
    if place.parent in [folder / name for name in ("users", "test", "lexicon")]:
        raise RaytrainError(f"{place.parent} is part of the run; choose another --out")
    spare(place, lambda file: written_columns(place, file) in _RESULTS, overwrite)
    return place


def _require_some_known(fitted: Fitted, found: pa.Table) -> None:
    if not len(found):
        return
    known = {side: found[f"{side}_known"].to_numpy().mean() for side in ("user", "item")}
    scarce = [side for side, share in known.items() if share < _HARDLY_ANY]
    if len(scarce) == 2 and len(found) >= _ENOUGH_TO_TELL:
        swapped = (fitted.user_rows(found["item"]) >= 0).float().mean() > _HARDLY_ANY
        cause = (
            "the columns look swapped: name them with --column"
            if swapped
            else "is this the right run?"
        )
        raise RaytrainError(
            f"{fitted.place} knows {known['user']:.0%} of the pairs' users and {known['item']:.0%} of their items, "
            f"so the predictions would be one constant; {cause}"
        )
    for side in scarce:
        progress.say(
            f"The run knows {known[side]:.0%} of the pairs' {side}s; the others count as an average {side}"
        )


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
    columns: Mapping[str, str] | None = None,
    address: str | None = None,
    overwrite: bool = False,
) -> "pd.DataFrame | None":
    """The best unreviewed items for one `user`, for `all`, or for the authors of `reviews`.

    With `out` the lists are streamed to that file, and nothing is returned.
    """
    if (user is not None) + all + (reviews is not None) != 1:
        raise RaytrainError("give exactly one of --user, --all and --reviews")
    place, fitted = _output(out, overwrite, run, reviews), load(run)
    ranker = Ranker(
        fitted if reviews is None else fitted.with_reviews(reviews, domain=domain, columns=columns),
        top,
        popularity,
    )
    if all:
        tables = _for_everyone(ranker, popularity, address)
    else:
        tables = ranker.tables(ranker.everyone() if user is None else fitted.row_of(user))
    if not place:
        return pa.concat_tables(tables).to_pandas()
    readers.write_table(tables, place)
    return None


def _for_everyone(
    ranker: Ranker, popularity: float | None, address: str | None
) -> Iterator[pa.Table]:
    users = len(ranker.fitted.users)
    if not cluster.named(address) and users * len(ranker.candidates(users)) < _RAY_FROM_PAIRS:
        yield from ranker.tables(ranker.everyone())
        return
    from raytrain.distributed.runner import RayRunner

    with cluster.connect(address):
        cluster.require_shared(ranker.fitted.place)
        task = partial(
            _for_block,
            ranker.fitted.place,
            str(ranker.fitted.manifest["checksums"]),
            ranker.top,
            popularity,
        )
        yield from RayRunner().map("Ranking", task, range(0, users, _USERS_A_TASK))


@lru_cache(maxsize=1)
def _ranker(run: StoragePath, version: str, top: int, popularity: float | None) -> Ranker:
    """A Ray worker loads a run once for all its tasks. `version` tells a run from an earlier one in its place."""
    torch.set_num_threads(1)
    return Ranker(load(run), top, popularity)


def _for_block(
    run: StoragePath, version: str, top: int, popularity: float | None, start: int
) -> pa.Table:
    ranker = _ranker(run, version, top, popularity)
    everyone = ranker.everyone()
    return pa.concat_tables(
        ranker.tables(everyone[start : start + _USERS_A_TASK], ranker.candidates(len(everyone)))
    )


def explain(run: PathLike, user: str | int, item: str | int) -> "Explanation":
    """The aspects behind a prediction of `rb-jtf`, each with its concern and its rating."""
    return load(run).explain(user, item)
