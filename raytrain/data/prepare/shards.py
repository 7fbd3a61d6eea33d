"""Writing DATA's buckets: each piece encodes its rows, and each bucket gathers its own."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.data import layout
from raytrain.data.prepare.assignment import load_bucket
from raytrain.data.prepare.digest import digest
from raytrain.data.prepare.lexicon import load_corpus
from raytrain.data.prepare.reading import InputRead
from raytrain.data.prepare.splits import SplitThresholds
from raytrain.data.prepare.store import StageStore
from raytrain.data.prepare.work import SPLITS, TARGET, TEST, VALID
from raytrain.distributed.stages import Engine, Stage, read_tasks
from raytrain.io.manifest import Checksums
from raytrain.io.paths import StoragePath
from raytrain.text import DOMAINS, Lexicon
from raytrain.text.ragged import Array

_LEXICON_TABLES = ("vocabulary", "polarity", "aspects")


@dataclass(frozen=True)
class ShardSummary:
    """What the manifest and the lexicon need to know about one bucket's shard."""

    bucket: int
    sizes: dict[str, int]
    all_sizes: dict[str, int]
    """With the test rows."""
    aspect_reviews: Array
    """For each aspect, the number of train rows that mention it."""
    digest: str
    checksums: Checksums


def write_shards(
    engine: Engine,
    store: StageStore,
    read: InputRead,
    thresholds: SplitThresholds,
    lexicon: Lexicon,
    result: StoragePath,
) -> tuple[list[ShardSummary], Lexicon]:
    """Write every bucket's reviews, shard and held-out rows. This is the one shuffle of text.

    Returns the shards' summaries, and the lexicon with each aspect's number of training reviews.
    """
    for name in _LEXICON_TABLES:
        store.save("lexicon", name, getattr(lexicon, name))
    shards: list[ShardSummary] = []
    write = partial(_write_bucket, store, thresholds, result, len(lexicon.aspects))
    pieces = read_tasks(partial(store.load, "assignments"), read.piece_keys)
    engine.run(
        Stage.read("write_shards", pieces)
        .map(partial(_encode_reviews, store))
        .map_groups("bucket", range(store.buckets), _order_as_in_shards)
        .write(write, on_report=shards.append)
    )
    shards.sort(key=lambda shard: shard.bucket)

    aspect_reviews = pa.array(np.sum([shard.aspect_reviews for shard in shards], axis=0))
    column = lexicon.aspects.column_names.index("reviews")
    aspects = lexicon.aspects.set_column(column, "reviews", aspect_reviews)
    return shards, replace(lexicon, aspects=aspects)


def _encode_reviews(store: StageStore, piece: int, assignments: pa.Table) -> pa.Table:
    """Return the text columns of a piece's kept rows, with `bucket`, `position` and `split`."""
    corpus = load_corpus(store, piece).take(assignments["row"].to_numpy())
    domain = assignments["domain"][0].as_py() if len(assignments) else TARGET
    lexicon = Lexicon(*(store.load("lexicon", name) for name in _LEXICON_TABLES))
    encoded = lexicon.encode(corpus, domain)
    for name in ("bucket", "position", "split"):
        encoded = encoded.append_column(name, assignments[name])
    return encoded


def _order_as_in_shards(bucket: int, encoded: pa.Table) -> pa.Table:
    """Return the text columns in the order of the shard, and then of the held-out rows."""
    is_test = encoded["split"].to_numpy() == TEST
    order = np.lexsort([encoded["position"].to_numpy(), is_test])
    return encoded.drop_columns(["bucket", "position", "split"]).take(order)


def _write_bucket(
    store: StageStore,
    thresholds: SplitThresholds,
    result: StoragePath,
    n_aspects: int,
    bucket: int,
    texts: pa.Table,
) -> ShardSummary:
    rows = load_bucket(store, thresholds, bucket)
    split = rows["split"].to_numpy()
    ratings = pa.table(
        {
            "user": rows["user"].cast(pa.large_string()),
            "user_key": rows["user_key"],
            "item": _item_rows(store, rows["item_key"].to_numpy()),
            "rating": rows["rating"].cast(pa.float32()),
            "valid": split == VALID,
            "copy_of": rows["copy_of"].cast(pa.int32()),
        }
    )
    n_trained = np.count_nonzero(split != TEST)
    shard = _side_by_side(ratings.filter(split != TEST), texts[:n_trained])
    held_out = _side_by_side(ratings.filter(split == TEST), texts[n_trained:])
    files = {layout.shard_file(bucket): shard, layout.held_out_file(bucket): held_out}
    checksums = {name: (result / name).write_arrow(table) for name, table in files.items()}
    reviews_file = layout.reviews_file(bucket)
    checksums[reviews_file] = (result / reviews_file).write_parquet(_reviews(rows))

    is_train = ~shard["valid"].to_numpy()
    train_aspects = shard["aspects"].combine_chunks().filter(is_train).flatten()
    return ShardSummary(
        bucket=bucket,
        sizes=_sizes(shard),
        all_sizes=_sizes(pa.concat_tables([shard, held_out])),
        aspect_reviews=np.bincount(train_aspects.to_numpy(), minlength=n_aspects),
        digest=digest(shard.drop_columns("user")),
        checksums=checksums,
    )


def _side_by_side(ratings: pa.Table, texts: pa.Table) -> pa.Table:
    """Join the columns. They are copied, as a slice would be written with its neighbours' bytes."""
    columns = [
        pa.concat_arrays(column.chunks or [pa.array([], column.type)])
        for column in ratings.columns + texts.columns
    ]
    return pa.table(columns, ratings.column_names + texts.column_names)


def _reviews(table: pa.Table) -> pa.Table:
    """Return a bucket's rows as DATA/reviews has them."""
    rows = pl.DataFrame(table)
    reviews = rows.select(
        "user",
        "item",
        "rating",
        split=pl.Series(SPLITS).gather(rows["split"]),
        domain=pl.Series(DOMAINS).gather(rows["domain"]),
        time="time",
    )
    return reviews.to_arrow()


def _item_rows(store: StageStore, item_keys: Array) -> Array:
    """Return each item's row in items.parquet. The items that only test rows have come after."""
    trained_keys = store.load("item-keys", "trained")["key"].to_numpy()
    held_out_keys = store.load("item-keys", "held-out")["key"].to_numpy()
    trained_rows = np.searchsorted(trained_keys, item_keys)
    is_trained = trained_keys.take(trained_rows, mode="clip") == item_keys
    held_out_rows = len(trained_keys) + np.searchsorted(held_out_keys, item_keys)
    return np.where(is_trained, trained_rows, held_out_rows).astype(np.int32)


def _sizes(shard: pa.Table) -> dict[str, int]:
    return {
        "reviews": len(shard),
        "users": len(shard["user_key"].unique()),
        "words": _count_entries(shard["words"]),
        "mentions": _count_entries(shard["aspects"]),
    }


def _count_entries(lists: pa.ChunkedArray) -> int:
    return sum(len(chunk.flatten()) for chunk in lists.chunks)
