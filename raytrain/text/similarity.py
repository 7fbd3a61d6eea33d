"""How alike two aspects are in meaning, from 0 to 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from raytrain.errors import RaytrainError, argument
from raytrain.text.mentions import Mentions
from raytrain.text.naming import stems
from raytrain.text.ragged import Array, rows_at
from raytrain.text.tokens import STOP, Tokens
from raytrain.text.vocabulary import is_content

WINDOW = 4  # A mention's context is this many tokens on each side, within its sentence.
CONTEXT_WORDS = 2000  # Only the commonest words of the contexts are compared.

_TERM_BITS = 32


def count_contexts(tokens: Tokens, mentions: Mentions) -> pl.DataFrame:
    """Count how often each content word is in the context of each aspect's mentions.

    Returns the columns `aspect`, `word` and `count`. The word is stemmed, so a pair may repeat.
    """
    is_content_term = is_content(tokens)
    mention_reviews = rows_at(tokens.offsets, mentions.positions)
    pair_keys = []  # An aspect in the high bits, and a term in the low ones.
    for direction in (-1, 1):
        positions = mentions.positions
        aspects = mentions.aspects
        reviews = mention_reviews
        for _ in range(WINDOW):
            positions = positions + direction
            in_sentence = _is_in_sentence(tokens, positions, reviews)
            positions = positions[in_sentence]
            aspects = aspects[in_sentence]
            reviews = reviews[in_sentence]
            ids = tokens.ids[positions]
            keys = (aspects.astype(np.int64) << _TERM_BITS) | ids
            pair_keys.append(keys[is_content_term[ids]])

    pairs, counts = np.unique(np.concatenate(pair_keys), return_counts=True)
    pair_aspects, pair_terms = np.divmod(pairs, 2**_TERM_BITS)
    words = stems(pl.Series(tokens.terms)).gather(pair_terms)
    return pl.DataFrame({"aspect": pair_aspects, "word": words, "count": counts})


def similarity_by_context(
    names_by_domain: Sequence[Sequence[str]], contexts_by_domain: Sequence[pl.DataFrame]
) -> Array:
    """Return the similarity of all domains' aspects, shape (aspects, aspects), by their contexts.

    It is the correlation of their positive pointwise mutual information (PPMI) with the context
    words. PPMI is computed within each domain, over the words that all domains use; otherwise an
    aspect would mostly resemble the others of its own domain. Aspects with the same name get at
    least a half.
    """
    words = _shared_context_words(contexts_by_domain)
    vectors = np.concatenate(
        [
            _ppmi(contexts, len(names), words)
            for names, contexts in zip(names_by_domain, contexts_by_domain, strict=True)
        ]
    )
    # Centred, as any two vectors without negative entries have a large cosine over few words.
    means = vectors.sum(axis=1, keepdims=True) / max(len(words), 1)
    correlations = _cosines(vectors - means)

    all_names = [name.lower() for names in names_by_domain for name in names]
    name_stems = stems(pl.Series(all_names, dtype=pl.String)).to_numpy()
    same_name = name_stems[:, None] == name_stems
    return np.where(same_name, (1 + correlations) / 2, correlations)


def similarity_by_model(names: Sequence[str], model: str) -> Array:
    """Return the cosines, shape (names, names), of a Sentence Transformers model's embeddings."""
    embeddings = load_embedding_model(model).encode(list(names))
    return _cosines(np.asarray(embeddings, np.float64).reshape(len(names), -1))


def load_embedding_model(model: str) -> Any:
    """Load a Sentence Transformers model by name or path. Any failure is a RaytrainError."""
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise RaytrainError(
            f"{argument('embedding_model')} needs one more package: "
            "pip install sentence-transformers"
        ) from None
    try:
        return SentenceTransformer(model)
    except (OSError, ValueError) as error:
        raise RaytrainError(f"cannot load the embedding model {model!r}: {error}") from None


def _is_in_sentence(tokens: Tokens, positions: Array, reviews: Array) -> Array:
    """Return whether each position is inside its review and not at a full stop."""
    inside = (positions >= tokens.offsets[reviews]) & (positions < tokens.offsets[reviews + 1])
    in_sentence = np.zeros(len(positions), bool)
    in_sentence[inside] = tokens.ids[positions[inside]] != STOP
    return in_sentence


def _shared_context_words(contexts_by_domain: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return the commonest words that every domain with contexts uses, as `index` and `word`."""
    totals = pl.concat(contexts_by_domain).group_by("word").agg(pl.col("count").sum())
    for contexts in contexts_by_domain:
        if len(contexts):
            totals = totals.join(contexts, on="word", how="semi")
    commonest = totals.sort("count", "word", descending=[True, False]).head(CONTEXT_WORDS)
    return commonest.select("word").with_row_index()


def _ppmi(contexts: pl.DataFrame, n_aspects: int, words: pl.DataFrame) -> Array:
    """Return one domain's smoothed PPMI of aspects and words, shape (aspects, words)."""
    entries = contexts.join(words, on="word")
    rows = entries["aspect"].to_numpy()
    columns = entries["index"].to_numpy()
    counts = np.zeros((n_aspects, len(words)))
    np.add.at(counts, (rows, columns), entries["count"].to_numpy())
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    return np.log((counts + 1) / (expected + 1)).clip(min=0)


def _cosines(vectors: Array) -> Array:
    """Return the cosine of every two rows, clipped to [0, 1], with ones on the diagonal."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    unit_vectors = vectors / norms
    # Rounded, so that the result doesn't depend on the number of threads.
    cosines = (unit_vectors @ unit_vectors.T).clip(0, 1).round(5)
    np.fill_diagonal(cosines, 1)
    return cosines
