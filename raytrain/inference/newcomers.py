"""Users who were not in training: from their reviews to their rows of the model's tables."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from raytrain.data import readers
from raytrain.io import progress
from raytrain.data.dataset import read_catalogue
from raytrain.errors import RaytrainError
from raytrain.inference.run import Fitted
from raytrain.data.keys import id_keys
from raytrain.models.base import Weights
from raytrain.data.shard import COLUMNS, TARGET, Shard
from raytrain.config import suggestion
from raytrain.text import Lexicon
from raytrain.text.lexicon import DOMAINS


def fold_in(
    fitted: Fitted, reviews: readers.Inputs, domain: str | None, columns: Mapping[str, str] | None
) -> tuple[pa.Table, Weights]:
    """The authors with their items, and weights in which they are the users."""
    table = readers.read_reviews(
        reviews, readers.ReadOptions.checked({"columns": columns or {}}, "reviews")
    )
    items = _find_items(fitted, table, domain)
    if not (items >= 0).any():
        raise RaytrainError(
            f"{fitted.place} knows none of the reviewed items, such as {table['item'][0].as_py()!r}"
        )
    if unknown := int((items < 0).sum()):
        progress.say(
            f"Leaving out {unknown:,} of {len(table):,} reviews, whose items the run doesn't know"
        )
    table = table.append_column("row", pa.array(items.numpy().astype(np.int32))).filter(
        (items >= 0).numpy()
    )
    shard = _shard(fitted, _latest(table))
    read = shard if fitted.model.uses_auxiliary else shard.select(shard.domain == TARGET)
    if not len(read):
        raise RaytrainError(
            f"{fitted.manifest['model']} reads the target domain only, and no review is from it"
        )
    with torch.no_grad():
        rows = Weights(fitted.model.fold_in(fitted.config, fitted.own_weights, read)).under("model")
    return shard.users_table(), Weights(
        rows.users | Weights(shard.user_counts()).under("counts").users, fitted.weights.shared
    )


def _find_items(fitted: Fitted, table: pa.Table, domain: str | None) -> Tensor:
    if domain is not None:
        if domain not in DOMAINS:
            raise RaytrainError(f"there is no domain {domain!r}{suggestion(domain, list(DOMAINS))}")
        return fitted.item_rows(table["item"], DOMAINS.index(domain))
    target, auxiliary = (fitted.item_rows(table["item"], number) for number in range(len(DOMAINS)))
    if len(both := ((target >= 0) & (auxiliary >= 0)).nonzero()):
        item = table["item"][int(both[0])].as_py()
        raise RaytrainError(
            f"both domains have an item {item!r}; pass --domain target or --domain auxiliary"
        )
    return torch.maximum(target, auxiliary)


def _latest(table: pa.Table) -> pa.Table:
    """One review of each item by each user, in a shard's order."""
    keys, rows = id_keys(table["user"].combine_chunks()), table["row"].to_numpy()
    order = np.lexsort((table["time"].fill_null(np.iinfo(np.int64).min).to_numpy(), rows, keys))
    last = np.append((np.diff(keys[order]) != 0) | (np.diff(rows[order]) != 0), True)
    return table.append_column("user_key", pa.array(keys)).take(order[last])


def _shard(fitted: Fitted, table: pa.Table) -> Shard:
    catalogue, lexicon = (
        read_catalogue(fitted.place, fitted.manifest, fitted.items, torch.device("cpu")),
        Lexicon.load(fitted.place / "lexicon"),
    )
    domains, parts = catalogue.item_domain.numpy()[table["row"].to_numpy()], []
    for domain in np.unique(domains).tolist():
        own, (low, high) = table.filter(domains == domain), catalogue.scales[domain]
        ratings = own["rating"].to_numpy()
        if (off := ratings[(ratings < np.float32(low)) | (ratings > np.float32(high))]).size:
            raise RaytrainError(
                f"a review has the rating {off[0]:g}, but the run's scale is {low:g} to {high:g}"
            )
        text = lexicon.encode_reviews(own, domain)
        columns = {name: own[name] for name in ("user", "user_key", "rating")} | {
            "item": own["row"]
        }
        columns |= {
            "valid": np.zeros(len(own), dtype=bool),
            "copy_of": np.zeros(len(own), dtype=np.int32),
        } | dict(zip(text.column_names, text.columns, strict=True))
        parts.append(pa.table(columns).select([*COLUMNS, *fitted.model.lists]))
    return Shard.of(
        pa.concat_tables(parts).sort_by([("user_key", "ascending"), ("item", "ascending")]),
        catalogue,
    )
