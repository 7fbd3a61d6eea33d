"""Writing DATA/shards: each piece encodes its rows, and each bucket gathers its own."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from raytrain.data import layout
from raytrain.data.prepare.digest import digest
from raytrain.data.prepare.lexicon import load_piece
from raytrain.data.prepare.work import TARGET, TEST, VALID, StageStore
from raytrain.distributed.runner import Runner
from raytrain.io.manifest import Checksums
from raytrain.io.paths import StoragePath
from raytrain.text import Lexicon
from raytrain.text.ragged import Array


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
    text_runner: Runner,
    key_runner: Runner,
    store: StageStore,
    lexicon: Lexicon,
    result: StoragePath,
) -> tuple[list[ShardSummary], Lexicon]:
    """Write every bucket's shard and held-out rows. Both items.parquet must be in `result`.

    Returns the shards' summaries, and the lexicon with each aspect's number of training reviews.
    """
    lexicon.save(store.folder / "lexicon")
    encode = partial(_encode_piece, store)
    list(text_runner.map("Encoding reviews", encode, range(len(store.pieces))))
    store.discard("corpus", "row-assignments")

    write = partial(_write_bucket, store, result, len(lexicon.aspects))
    unordered = key_runner.map("Writing shards", write, range(store.buckets))
    shards = sorted(unordered, key=lambda shard: shard.bucket)

    aspect_reviews = pa.array(np.sum([shard.aspect_reviews for shard in shards], axis=0))
    column = lexicon.aspects.column_names.index("reviews")
    aspects = lexicon.aspects.set_column(column, "reviews", aspect_reviews)
    return shards, replace(lexicon, aspects=aspects)


def _encode_piece(store: StageStore, piece: int) -> None:
    corpus, row_assignments = load_piece(store, piece)
    domain = row_assignments["domain"][0] if len(row_assignments) else TARGET
    lexicon = Lexicon.load(store.folder / "lexicon")
    encoded = lexicon.encode(corpus.take(row_assignments["row"].to_numpy()), domain)
    encoded = encoded.append_column("position", row_assignments["position"].to_arrow())
    store.send("encoded", piece, encoded, row_assignments["bucket"].to_numpy(), store.buckets)


def _write_bucket(
    store: StageStore, result: StoragePath, n_aspects: int, bucket: int
) -> ShardSummary:
    rows = store.load("assigned", bucket)
    split = rows["split"].to_numpy()
    ratings = pa.table(
        {
            "user": rows["user"].cast(pa.large_string()),
            "user_key": rows["user_key"],
            "item": _item_rows(result, rows["item_key"].to_numpy()),
            "rating": rows["rating"].cast(pa.float32()),
            "valid": split == VALID,
            "copy_of": rows["copy_of"].cast(pa.int32()),
        }
    )
    encoded = store.receive("encoded", range(len(store.pieces)), bucket)
    encoded_rows = np.argsort(encoded["position"].to_numpy())
    texts = encoded.drop_columns(["position", "sender"])

    def select(is_chosen: Array) -> pa.Table:
        chosen_texts = texts.take(encoded_rows[is_chosen])
        columns = ratings.filter(is_chosen).columns + chosen_texts.columns
        return pa.table(columns, ratings.column_names + texts.column_names).combine_chunks()

    shard = select(split != TEST)
    held_out = select(split == TEST)
    files = {layout.shard_file(bucket): shard, layout.held_out_file(bucket): held_out}
    checksums = {name: (result / name).write_arrow(table) for name, table in files.items()}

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


def _item_rows(result: StoragePath, item_keys: Array) -> Array:
    """Return each item's row in items.parquet. The items that only test rows have come after."""
    trained_keys = _sorted_item_keys(result / layout.ITEMS)
    held_out_keys = _sorted_item_keys(result / layout.HELD_OUT_ITEMS)
    trained_rows = np.searchsorted(trained_keys, item_keys)
    is_trained = trained_keys.take(trained_rows, mode="clip") == item_keys
    held_out_rows = len(trained_keys) + np.searchsorted(held_out_keys, item_keys)
    return np.where(is_trained, trained_rows, held_out_rows).astype(np.int32)


def _sorted_item_keys(items: StoragePath) -> Array:
    return items.read_parquet(["key"])["key"].to_numpy()


def _sizes(shard: pa.Table) -> dict[str, int]:
    return {
        "reviews": len(shard),
        "users": len(shard["user_key"].unique()),
        "words": _count_entries(shard["words"]),
        "mentions": _count_entries(shard["aspects"]),
    }


def _count_entries(lists: pa.ChunkedArray) -> int:
    return sum(len(chunk.flatten()) for chunk in lists.chunks)
