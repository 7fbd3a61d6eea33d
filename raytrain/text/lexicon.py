"""The fitted text encoder: the vocabulary, word polarity and aspects of a DATA."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytrain.config import suggestion
from raytrain.errors import RaytrainError
from raytrain.io.layout import LEXICON, LEXICON_TABLES
from raytrain.io.manifest import StoredFolder, kind_of
from raytrain.io.paths import PathLike, StoragePath, storage_errors
from raytrain.text.corpus import Corpus
from raytrain.text.mentions import (
    Mentions,
    ReviewAspects,
    find_given,
    find_phrases,
    group_by_review,
)
from raytrain.text.polarity import token_polarities
from raytrain.text.ragged import Array, row_means, to_lists
from raytrain.text.sentiment import mention_sentiments, review_sentiments
from raytrain.text.vocabulary import bag_of_words, index_type

DOMAINS = ("target", "auxiliary")


@dataclass(frozen=True)
class Lexicon:
    """Everything that was learnt from the training text, and that encoding a review needs.

    Attributes:
        vocabulary: Columns word and reviews, the most used word first.
        polarity: Columns domain, word, plain and negated.
        aspects: Columns domain, name, terms, given, reviews and similarity, the target's first.
    """

    vocabulary: pa.Table
    polarity: pa.Table
    aspects: pa.Table

    @classmethod
    def load(cls, place: PathLike) -> "Lexicon":
        """Read the `lexicon` folder of a DATA or a RUN."""
        folder = StoragePath.of(place)
        with storage_errors(f"read {folder}"):
            if folder.name == LEXICON and (kind := kind_of(folder.parent)):
                return cls.from_stored(StoredFolder.open(folder.parent, kind))
            return cls(*((folder / name).read_parquet() for name in LEXICON_TABLES))

    @classmethod
    def from_stored(cls, folder: StoredFolder) -> "Lexicon":
        """Read the lexicon of an opened DATA or RUN, checked against its manifest."""
        return cls(*(folder.read_parquet(f"{LEXICON}/{name}") for name in LEXICON_TABLES))

    def save(self, place: StoragePath) -> None:
        """Write each of the three tables to a Parquet file in the folder `place`."""
        tables = (self.vocabulary, self.polarity, self.aspects)
        for name, table in zip(LEXICON_TABLES, tables, strict=True):
            (place / name).write_parquet(table)

    def encode_reviews(self, reviews: pa.Table, domain: int | str = 0) -> pa.Table:
        """Tokenise and `encode` a table that has the columns `text`, `aspects`, both or neither.

        `domain` is "target" or 0, or "auxiliary" or 1.
        """
        if domain not in (0, 1, *DOMAINS):
            hint = suggestion(str(domain), list(DOMAINS))
            raise RaytrainError(f"there is no domain {domain!r}{hint}")
        domain_index = DOMAINS.index(domain) if isinstance(domain, str) else int(domain)
        corpus = Corpus.from_reviews(pa.table(reviews))
        # New reviews may be plain text even though the training reviews came with mentions.
        has_given_mentions = len(corpus.given.ids) > 0
        return self.encode(corpus, domain_index, search_text=not has_given_mentions)

    def encode(self, corpus: Corpus, domain: int, *, search_text: bool = False) -> pa.Table:
        """Return the text columns of a shard, with a row for each review of `corpus`.

        `length` is the number of words, and `sentiment` the whole review's. The lists `words` and
        `word_counts` are its bag of words. `aspects`, `mentions` and `sentiments` list each aspect
        that it mentions, how often, and with what mean sentiment.

        With `search_text`, aspects that were learnt from given mentions are looked for in the text.
        """
        tokens = corpus.tokens
        lengths = tokens.lengths()
        polarity_table = self.polarity.filter(pc.field("domain") == domain)
        polarities = token_polarities(tokens, polarity_table)
        has_scored_text = (lengths > 0) & (len(polarity_table) > 0)
        from_text = review_sentiments(tokens, polarities, lengths)
        from_given_mentions = row_means(corpus.given_sentiments, corpus.given.offsets)
        sentiment = np.where(has_scored_text, from_text, from_given_mentions)

        n_words = len(self.vocabulary)
        bags = bag_of_words(tokens, tokens.term_indices(self.vocabulary["word"]), n_words)
        word_type = index_type(n_words).to_pandas_dtype()
        found = self._find_aspects(corpus, domain, polarities, sentiment, search_text)
        return pa.table(
            {
                "length": lengths.astype(np.int32),
                "sentiment": sentiment.astype(np.float32),
                "words": to_lists(bags.columns.astype(word_type), bags.offsets),
                "word_counts": to_lists(_saturate_to_uint8(bags.counts), bags.offsets),
                "aspects": to_lists(found.aspects.astype(np.int16), found.offsets),
                "mentions": to_lists(_saturate_to_uint8(found.counts), found.offsets),
                "sentiments": to_lists(found.sentiments.astype(np.float32), found.offsets),
            }
        )

    def _find_aspects(
        self, corpus: Corpus, domain: int, polarities: Array, tones: Array, search_text: bool
    ) -> ReviewAspects:
        """Find the domain's aspects in each review. They are numbered by row of `self.aspects`."""
        aspect_rows = np.flatnonzero(self.aspects["domain"].to_numpy() == domain)
        aspects = self.aspects.take(aspect_rows)
        terms = aspects["terms"].to_pylist()
        # Without aspects either search finds nothing, and that of the given mentions is quicker.
        if not terms or (aspects["given"][0].as_py() and not search_text):
            mentions = find_given(corpus.given, terms)
            sentiments = corpus.given_sentiments[mentions.positions]
            offsets = corpus.given.offsets
        else:
            mentions = find_phrases(corpus.tokens, terms)
            sentiments = mention_sentiments(corpus.tokens, polarities, mentions.positions, tones)
            offsets = corpus.tokens.offsets
        renumbered = Mentions(mentions.positions, aspect_rows[mentions.aspects])
        return group_by_review(renumbered, sentiments, offsets)


def _saturate_to_uint8(counts: Array) -> Array:
    return counts.clip(max=255).astype(np.uint8)
