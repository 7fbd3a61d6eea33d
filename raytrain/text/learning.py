"""Learning a Lexicon from a sample of each domain's training reviews."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.text.corpus import Corpus
from raytrain.text.lexicon import Lexicon
from raytrain.text.mentions import find_names, find_phrases
from raytrain.text.mining import mine_aspects
from raytrain.text.naming import Aspects, most_mentioned, with_variants
from raytrain.text.polarity import learn_polarity
from raytrain.text.ragged import Array, to_lists
from raytrain.text.similarity import contexts, similarity_by_context, similarity_by_model

# "auto" takes the mentions that came with the reviews if there are any, and mines the text if not.
AspectSource = Literal["auto", "mined", "off"] | Aspects


@dataclass(frozen=True)
class Findings:
    """What one domain's reviews teach."""

    polarity: pa.Table
    aspects: Aspects
    given: bool
    contexts: pl.DataFrame


def study(corpus: Corpus, ratings: Array, source: AspectSource, count: int) -> Findings:
    given = source not in ("mined", "off") and len(corpus.given.ids) > 0
    tokens = corpus.given if given else corpus.tokens
    if isinstance(source, dict):
        aspects = with_variants(source, tokens.terms)
    elif source == "off":
        aspects = {}
    else:
        aspects = most_mentioned(tokens, count) if given else mine_aspects(tokens, count)
    mentions = (find_names if given else find_phrases)(tokens, list(aspects.values()))
    return Findings(
        learn_polarity(corpus.tokens, ratings), aspects, given, contexts(tokens, mentions)
    )


def assemble(
    vocabulary: pl.DataFrame, domains: Sequence[Findings], embedding_model: str | None = None
) -> Lexicon:
    """The aspects' numbers of `reviews` are left at 0, for whoever encodes all the reviews to fill in."""
    names = [name for found in domains for name in found.aspects]
    if embedding_model and names:
        similarity = similarity_by_model(names, embedding_model)
    else:
        similarity = similarity_by_context(
            [list(found.aspects) for found in domains], [f.contexts for f in domains]
        )
    sizes = [len(found.aspects) for found in domains]
    aspects = {
        "domain": np.repeat(np.arange(len(domains), dtype=np.int8), sizes),
        "name": pa.array(names, pa.string()),
        "terms": pa.array(
            [terms for found in domains for terms in found.aspects.values()], pa.list_(pa.string())
        ),
        "given": np.repeat([found.given for found in domains], sizes),
        "reviews": np.zeros(len(names), np.int64),
        "similarity": to_lists(
            similarity.astype(np.float32).ravel(), np.arange(len(names) + 1) * len(names)
        ),
    }
    polarity = [
        found.polarity.add_column(
            0, "domain", pa.array(np.full(len(found.polarity), domain, np.int8))
        )
        for domain, found in enumerate(domains)
    ]
    return Lexicon(vocabulary.to_arrow(), pa.concat_tables(polarity), pa.table(aspects))
