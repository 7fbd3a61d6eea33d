"""Writing DATA/shards: each piece encodes its rows, and each bucket gathers its own."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from raytrain.folders import HELD_OUT, bucket_name
from raytrain.preparation.digest import digest
from raytrain.preparation.study import load_piece
from raytrain.preparation.work import TEST, VALID, Work, write_arrow
from raytrain.runner import Runner
from raytrain.storage import Place
from raytrain.text import Lexicon
from raytrain.text.ragged import Array


@dataclass(frozen=True)
class Shard:
    bucket: int
    sizes: dict[str, int]
    all_sizes: dict[str, int]  # With the test rows.
    aspect_reviews: Array
    digest: str


def write_shards(
    runner: Runner, light: Runner, work: Work, lexicon: Lexicon, result: Place
) -> tuple[list[Shard], Lexicon]:
    """Needs items.parquet. Also gives the lexicon with each aspect's number of training reviews."""
    lexicon.save(work.folder / "lexicon")
    list(runner.map("Encoding reviews", partial(_encode, work), range(len(work.pieces))))
    work.discard("corpus", "notices")
    write = partial(_write, work, result, len(lexicon.aspects))
    shards = sorted(
        light.map("Writing shards", write, range(work.buckets)), key=lambda shard: shard.bucket
    )
    reviews = pa.array(np.sum([shard.aspect_reviews for shard in shards], axis=0))
    aspects = lexicon.aspects.set_column(
        lexicon.aspects.column_names.index("reviews"), "reviews", reviews
    )
    return shards, replace(lexicon, aspects=aspects)


def _encode(work: Work, piece: int) -> None:
    corpus, notices = load_piece(work, piece)
    domain = notices["domain"][0] if len(notices) else 0
    encoded = Lexicon.load(work.folder / "lexicon").encode(
        corpus.take(notices["row"].to_numpy()), domain
    )
    encoded = encoded.append_column("position", notices["position"].to_arrow())
    work.send("encoded", piece, encoded, notices["bucket"].to_numpy(), work.buckets)


def _write(work: Work, result: Place, n_aspects: int, bucket: int) -> Shard:
    rows = work.load("assigned", bucket)
    encoded = work.receive("encoded", range(len(work.pieces)), bucket)
    places = np.argsort(encoded["position"].to_numpy())
    known, others = (
        (f / "items.parquet").read_parquet(["key"])["key"].to_numpy()
        for f in (result, result / HELD_OUT)
    )
    item_key, split = rows["item_key"].to_numpy(), rows["split"].to_numpy()
    item = np.searchsorted(known, item_key)
    item = np.where(
        known.take(item, mode="clip") == item_key,
        item,
        len(known) + np.searchsorted(others, item_key),
    )
    keys = pa.table(
        {
            "user": rows["user"].cast(pa.large_string()),
            "user_key": rows["user_key"],
            "item": item.astype(np.int32),
            "rating": rows["rating"].cast(pa.float32()),
            "valid": split == VALID,
            "copy_of": rows["copy_of"].cast(pa.int32()),
        }
    )

    def part(chosen: Array) -> pa.Table:
        own, texts = (
            keys.filter(chosen),
            encoded.drop_columns(["position", "sender"]).take(places[chosen]),
        )
        return pa.table(
            own.columns + texts.columns, own.column_names + texts.column_names
        ).combine_chunks()

    shard, held_out = part(split != TEST), part(split == TEST)
    write_arrow(result / "shards" / f"{bucket_name(bucket)}.arrow", shard)
    write_arrow(result / HELD_OUT / f"{bucket_name(bucket)}.arrow", held_out)
    trained = (
        shard["aspects"].combine_chunks().filter(~shard["valid"].to_numpy()).flatten().to_numpy()
    )
    aspect_reviews = np.bincount(trained, minlength=n_aspects)
    return Shard(
        bucket,
        _sizes(shard),
        _sizes(pa.concat_tables([shard, held_out])),
        aspect_reviews,
        digest(shard.drop_columns("user")),
    )


def _sizes(shard: pa.Table) -> dict[str, int]:
    words, mentions = (
        sum(len(chunk.flatten()) for chunk in shard[name].chunks) for name in ("words", "aspects")
    )
    return {
        "reviews": len(shard),
        "users": len(shard["user_key"].unique()),
        "words": words,
        "mentions": mentions,
    }
