"""Users who were not in training: from their reviews to their rows of the model's tables."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from raytrain.config import suggestion
from raytrain.data.shard import AUXILIARY, BASE_COLUMNS, TARGET, Catalogue, Shard
from raytrain.errors import RaytrainError, argument
from raytrain.inference.stored_run import StoredRun
from raytrain.io import progress
from raytrain.io.weights import Weights
from raytrain.ops.keys import id_keys
from raytrain.text import DOMAINS, Lexicon


def fold_in(run: StoredRun, reviews: pa.Table, domain: str | None) -> tuple[pa.Table, Weights]:
    """Return the reviews' authors with their items, and the run's weights for these users."""
    model = run.manifest["model"]
    shard = _encode(run, _latest_of_each_pair(_of_known_items(run, reviews, domain)))
    readable = shard if run.model_class.uses_auxiliary else shard.select(shard.domain == TARGET)
    if not len(readable):
        raise RaytrainError(f"{model} reads the target domain only, and no review is from it")
    with torch.no_grad():
        rows = run.scorer.fold_in(readable)
    if rows is None:
        raise RaytrainError(f"{model} has no `fold_in`, so it cannot read new users' reviews")
    users = Weights(rows).with_prefix("model") | Weights(shard.user_counts()).with_prefix("counts")
    return shard.users_table(), Weights(users.by_user, run.weights.by_item, run.weights.shared)


def _of_known_items(run: StoredRun, reviews: pa.Table, domain: str | None) -> pa.Table:
    """Keep the reviews of items that the run knows, with the item's `row`."""
    rows = _item_rows(run, reviews["item"], domain).numpy()
    is_known = rows >= 0
    if not is_known.any():
        example = reviews["item"][0].as_py()
        raise RaytrainError(f"{run.path} knows none of the reviewed items, such as {example!r}")
    if not is_known.all():
        progress.say(
            f"Leaving out {(~is_known).sum():,} of {len(reviews):,} reviews, "
            "whose items the run doesn't know"
        )
    return reviews.append_column("row", pa.array(rows.astype(np.int32))).filter(is_known)


def _item_rows(run: StoredRun, ids: pa.ChunkedArray, domain: str | None) -> Tensor:
    if domain is not None:
        if domain not in DOMAINS:
            raise RaytrainError(f"there is no domain {domain!r}{suggestion(domain, list(DOMAINS))}")
        return run.item_rows(ids, DOMAINS.index(domain))
    target = run.item_rows(ids, TARGET)
    auxiliary = run.item_rows(ids, AUXILIARY)
    in_both = ((target >= 0) & (auxiliary >= 0)).nonzero()
    if len(in_both):
        raise RaytrainError(
            f"both domains have an item {ids[int(in_both[0])].as_py()!r}; "
            f"pass {argument('domain', 'target')} or {argument('domain', 'auxiliary')}"
        )
    return torch.maximum(target, auxiliary)


def _latest_of_each_pair(reviews: pa.Table) -> pa.Table:
    """Keep one review of each item by each user, with the `user_key`."""
    user_keys = id_keys(reviews["user"].combine_chunks())
    rows = reviews["row"].to_numpy()
    times = reviews["time"].fill_null(np.iinfo(np.int64).min).to_numpy()
    order = np.lexsort((times, rows, user_keys))
    next_differs = (np.diff(user_keys[order]) != 0) | (np.diff(rows[order]) != 0)
    is_last = np.append(next_differs, True)
    return reviews.append_column("user_key", pa.array(user_keys)).take(order[is_last])


def _encode(run: StoredRun, reviews: pa.Table) -> Shard:
    """Turn the reviews into a shard, as `prepare` would have."""
    catalogue = Catalogue.from_tables(run.items, run.aspects, torch.device("cpu"))
    lexicon = Lexicon.from_stored(run.folder)
    domains = catalogue.item_domain.numpy()[reviews["row"].to_numpy()]
    parts = []
    for domain in np.unique(domains).tolist():
        own = reviews.filter(domains == domain)
        _require_on_scale(own["rating"].to_numpy(), *run.info.scales[domain])
        text = lexicon.encode_reviews(own, domain)
        columns = {
            "user": own["user"],
            "user_key": own["user_key"],
            "item": own["row"],
            "rating": own["rating"],
            "valid": np.zeros(len(own), dtype=bool),
            "copy_of": np.zeros(len(own), dtype=np.int32),
            **dict(zip(text.column_names, text.columns, strict=True)),
        }
        parts.append(pa.table(columns).select([*BASE_COLUMNS, *run.model_class.columns]))
    table = pa.concat_tables(parts).sort_by([("user_key", "ascending"), ("item", "ascending")])
    return Shard.from_table(table, run.info, catalogue)


def _require_on_scale(ratings: np.ndarray, low: float, high: float) -> None:
    off_scale = ratings[(ratings < np.float32(low)) | (ratings > np.float32(high))]
    if len(off_scale):
        raise RaytrainError(
            f"a review has the rating {off_scale[0]:g}, but the run's scale is {low:g} to {high:g}"
        )
