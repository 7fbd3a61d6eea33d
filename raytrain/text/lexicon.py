"""All that was learnt about the words, which is all that it takes to encode a review."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytrain.errors import RaytrainError
from raytrain.settings import suggestion
from raytrain.storage import Place, PlaceLike
from raytrain.text.corpus import Corpus
from raytrain.text.mentions import Mentions, find_names, find_phrases, row_means, tally
from raytrain.text.polarity import token_polarities
from raytrain.text.ragged import Array, to_lists
from raytrain.text.sentiment import mention_sentiments, review_sentiments
from raytrain.text.vocabulary import bags, index_type

DOMAINS = ("target", "auxiliary")
_PARTS = ("vocabulary", "polarity", "aspects")


@dataclass(frozen=True)
class Lexicon:
    vocabulary: pa.Table  # word, reviews; the most used first
    polarity: pa.Table  # domain, word, plain, negated
    aspects: pa.Table  # domain, name, terms, given, reviews, similarity; the target's first

    @classmethod
    def load(cls, place: PlaceLike) -> "Lexicon":
        return cls(*((Place.of(place) / f"{part}.parquet").read_parquet() for part in _PARTS))

    def save(self, place: Place) -> None:
        for part in _PARTS:
            (place / f"{part}.parquet").write_parquet(getattr(self, part))

    def encode_reviews(self, reviews: pa.Table, domain: int | str = 0) -> pa.Table:
        """A shard's text columns, row for row, for a table with `text`, `aspects`, both or neither."""
        if domain not in (0, 1, *DOMAINS):
            raise RaytrainError(
                f"there is no domain {domain!r}{suggestion(str(domain), list(DOMAINS))}"
            )
        corpus = Corpus.of(pa.table(reviews))
        number = DOMAINS.index(domain) if isinstance(domain, str) else int(domain)
        # New reviews may be plain text although the model's came with mentions: then look for the names in it.
        return self.encode(corpus, number, search_text=not len(corpus.given.ids))

    def encode(self, corpus: Corpus, domain: int, *, search_text: bool = False) -> pa.Table:
        tokens, size = corpus.tokens, len(self.vocabulary)
        lengths = tokens.lengths()
        polarity = self.polarity.filter(pc.field("domain") == domain)
        polarities = token_polarities(tokens, polarity)
        sentiment = np.where(
            (lengths > 0) & (len(polarity) > 0),
            review_sentiments(tokens, polarities, lengths),
            row_means(corpus.given_sentiments, corpus.given.offsets),
        )
        words, counts, offsets = bags(tokens, tokens.rows_in(self.vocabulary["word"]), size)
        aspects, mentions, sentiments, starts = self._aspects(
            corpus, domain, polarities, sentiment, search_text
        )
        return pa.table(
            {
                "length": lengths.astype(np.int32),
                "sentiment": sentiment.astype(np.float32),
                "words": to_lists(words.astype(index_type(size).to_pandas_dtype()), offsets),
                "word_counts": to_lists(counts.clip(max=255).astype(np.uint8), offsets),
                "aspects": to_lists(aspects.astype(np.int16), starts),
                "mentions": to_lists(mentions.clip(max=255).astype(np.uint8), starts),
                "sentiments": to_lists(sentiments.astype(np.float32), starts),
            }
        )

    def _aspects(
        self, corpus: Corpus, domain: int, polarities: Array, tones: Array, search_text: bool
    ) -> tuple[Array, Array, Array, Array]:
        rows = np.flatnonzero(self.aspects["domain"].to_numpy() == domain)
        own = self.aspects.take(rows)
        terms = own["terms"].to_pylist()
        if not terms or (own["given"][0].as_py() and not search_text):
            found, offsets = find_names(corpus.given, terms), corpus.given.offsets
            sentiments = corpus.given_sentiments[found.places]
        else:
            found, offsets = find_phrases(corpus.tokens, terms), corpus.tokens.offsets
            sentiments = mention_sentiments(corpus.tokens, polarities, found.places, tones)
        return tally(Mentions(found.places, rows[found.aspects]), sentiments, offsets)
