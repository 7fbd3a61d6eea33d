"""Learning a Lexicon: `fit_domain` for the training reviews of each, then `build_lexicon`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.text.corpus import Corpus
from raytrain.text.lexicon import Lexicon
from raytrain.text.mentions import find_given, find_phrases
from raytrain.text.mining import mine_aspects
from raytrain.text.naming import Aspects, most_mentioned, with_variants
from raytrain.text.polarity import learn_polarity
from raytrain.text.ragged import Array, to_lists
from raytrain.text.similarity import count_contexts, similarity_by_context, similarity_by_model

# "auto" takes the mentions that came with the reviews if there are any, and mines the text if not.
AspectSource = Literal["auto", "mined", "off"] | Aspects


@dataclass(frozen=True)
class DomainLexicon:
    """What was learnt from one domain's reviews.

    Attributes:
        polarity: The result of `learn_polarity`.
        aspects: Each aspect's name and terms.
        given: Whether the mentions came with the reviews, and are not searched for in the text.
        contexts: The result of `count_contexts`.
    """

    polarity: pa.Table
    aspects: Aspects
    given: bool
    contexts: pl.DataFrame


def fit_domain(corpus: Corpus, ratings: Array, source: AspectSource, count: int) -> DomainLexicon:
    """Learn one domain's word polarity and aspects from its reviews.

    `ratings` has the shape (reviews,). At most `count` aspects are kept, unless `source` is a list.
    """
    use_given = source not in ("mined", "off") and len(corpus.given.ids) > 0
    tokens = corpus.given if use_given else corpus.tokens
    if isinstance(source, dict):
        aspects = with_variants(source, tokens.terms)
    elif source == "off":
        aspects = {}
    elif use_given:
        aspects = most_mentioned(tokens, count)
    else:
        aspects = mine_aspects(tokens, count)

    find_mentions = find_given if use_given else find_phrases
    mentions = find_mentions(tokens, list(aspects.values()))
    return DomainLexicon(
        polarity=learn_polarity(corpus.tokens, ratings),
        aspects=aspects,
        given=use_given,
        contexts=count_contexts(tokens, mentions),
    )


def build_lexicon(
    vocabulary: pl.DataFrame, domains: Sequence[DomainLexicon], embedding_model: str | None = None
) -> Lexicon:
    """Combine a vocabulary and what each domain gave, the target's first, into a Lexicon.

    The aspects' numbers of `reviews` are left at 0: they are known once every review is encoded.
    """
    similarity = _aspect_similarity(domains, embedding_model)
    return Lexicon(
        vocabulary=vocabulary.to_arrow(),
        polarity=_polarity_table(domains),
        aspects=_aspect_table(domains, similarity),
    )


def _aspect_similarity(domains: Sequence[DomainLexicon], embedding_model: str | None) -> Array:
    """Return the similarity of all domains' aspects, shape (aspects, aspects)."""
    names = [name for findings in domains for name in findings.aspects]
    if embedding_model and names:
        return similarity_by_model(names, embedding_model)
    names_by_domain = [list(findings.aspects) for findings in domains]
    contexts_by_domain = [findings.contexts for findings in domains]
    return similarity_by_context(names_by_domain, contexts_by_domain)


def _aspect_table(domains: Sequence[DomainLexicon], similarity: Array) -> pa.Table:
    names = [name for findings in domains for name in findings.aspects]
    terms = [terms for findings in domains for terms in findings.aspects.values()]
    sizes = [len(findings.aspects) for findings in domains]
    row_offsets = np.arange(len(names) + 1) * len(names)
    return pa.table(
        {
            "domain": np.repeat(np.arange(len(domains), dtype=np.int8), sizes),
            "name": pa.array(names, pa.string()),
            "terms": pa.array(terms, pa.list_(pa.string())),
            "given": np.repeat([findings.given for findings in domains], sizes),
            "reviews": np.zeros(len(names), np.int64),
            "similarity": to_lists(similarity.astype(np.float32).ravel(), row_offsets),
        }
    )


def _polarity_table(domains: Sequence[DomainLexicon]) -> pa.Table:
    tables = []
    for domain, findings in enumerate(domains):
        domain_column = pa.array(np.full(len(findings.polarity), domain, np.int8))
        tables.append(findings.polarity.add_column(0, "domain", domain_column))
    return pa.concat_tables(tables)
