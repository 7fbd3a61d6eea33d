"""How alike two aspects are in meaning, from 0 to 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from raytrain.errors import RaytrainError
from raytrain.text.mentions import Mentions
from raytrain.text.naming import stems
from raytrain.text.ragged import Array, rows_at
from raytrain.text.tokens import STOP, Tokens
from raytrain.text.vocabulary import is_content

WINDOW = 4
CONTEXT_WORDS = 2000


def contexts(tokens: Tokens, mentions: Mentions) -> pl.DataFrame:
    """How often each word is near each aspect, within one review: aspect, word, count."""
    rows = rows_at(tokens.offsets, mentions.places)
    content, cells = is_content(tokens), []
    for direction in (-1, 1):
        places, aspects, row = mentions.places, mentions.aspects, rows
        for _ in range(WINDOW):
            places = places + direction
            inside = (places >= tokens.offsets[row]) & (places < tokens.offsets[row + 1])
            inside[inside] = tokens.ids[places[inside]] != STOP
            places, aspects, row = places[inside], aspects[inside], row[inside]
            words = tokens.ids[places]
            cells.append((aspects.astype(np.int64) << 32 | words)[content[words]])
    found, counts = np.unique(np.concatenate(cells), return_counts=True)
    stem = stems(pl.Series(tokens.terms)).gather(found & 2**32 - 1)
    return pl.DataFrame({"aspect": found >> 32, "word": stem, "count": counts})


def similarity_by_context(names: Sequence[Sequence[str]], near: Sequence[pl.DataFrame]) -> Array:
    """The correlation of positive pointwise mutual information, given each domain's aspects and `contexts`.

    Each domain is weighed by itself and only words that all of them use count. Otherwise an aspect would mostly
    resemble the other aspects of its own domain. Aspects with the same name get at least a half.
    """
    present = [table for table in near if len(table)]
    totals = pl.concat(near).group_by("word").agg(pl.col("count").sum())
    for table in present:
        totals = totals.join(table, on="word", how="semi")
    words = (
        totals.sort("count", "word", descending=[True, False])
        .head(CONTEXT_WORDS)
        .select("word")
        .with_row_index()
    )
    vectors = []
    for aspects, table in zip(names, near, strict=True):
        cells, counts = table.join(words, on="word"), np.zeros((len(aspects), len(words)))
        np.add.at(
            counts,
            (cells["aspect"].to_numpy(), cells["index"].to_numpy()),
            cells["count"].to_numpy(),
        )
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
        vectors.append(np.log((counts + 1) / (expected + 1)).clip(min=0))
    stem = stems(
        pl.Series([name.lower() for aspects in names for name in aspects], dtype=pl.String)
    ).to_numpy()
    stacked = np.concatenate(vectors)
    # Centred, because any two vectors without negative entries have a large cosine when the words are few.
    cosines = _cosines(stacked - stacked.sum(axis=1, keepdims=True) / max(len(words), 1))
    return np.where(stem[:, None] == stem, (1 + cosines) / 2, cosines)


def similarity_by_model(names: Sequence[str], model: str) -> Array:
    """The cosine of the names' embeddings under a Sentence Transformers model."""
    return _cosines(
        np.asarray(load_embedding_model(model).encode(list(names)), np.float64).reshape(
            len(names), -1
        )
    )


def load_embedding_model(model: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise RaytrainError(
            "an embedding model needs one more package: pip install sentence-transformers"
        ) from None
    try:
        return SentenceTransformer(model)
    except (OSError, ValueError) as error:
        raise RaytrainError(f"cannot load the embedding model {model!r}: {error}") from None


def _cosines(vectors: Array) -> Array:
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    cosines = (
        (unit @ unit.T).clip(0, 1).round(5)
    )  # Rounded, so that the number of threads leaves no trace.
    np.fill_diagonal(cosines, 1)
    return cosines
