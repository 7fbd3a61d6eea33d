"""Learning the lexicon from the training rows.

The vocabulary comes from all of them. Word polarity and aspects come from a bounded sample.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.data.prepare.config import PrepareConfig
from raytrain.data.prepare.work import TRAIN, StageStore, StreamingReducer
from raytrain.distributed.runner import Runner
from raytrain.ops import keys
from raytrain.text import Corpus, Lexicon
from raytrain.text.learning import DomainLexicon, build_lexicon, fit_domain
from raytrain.text.vocabulary import count_words, top_words

SAMPLE_TOKENS = 4_000_000  # For each domain: about 40,000 reviews.


def learn_lexicon(
    text_runner: Runner,
    key_runner: Runner,
    store: StageStore,
    config: PrepareConfig,
    training_sizes: Sequence[int],
) -> Lexicon:
    """Learn the lexicon. `training_sizes` are each domain's numbers of tokens and given aspects."""
    sample_shares = [SAMPLE_TOKENS / max(size, 1) for size in training_sizes]
    count_piece = partial(_count_and_sample, store, sample_shares)
    sampled_pieces = defaultdict(list)
    for piece, domain in text_runner.map("Counting words", count_piece, range(len(store.pieces))):
        sampled_pieces[domain].append(piece)

    # A dump has far more distinct words than common ones, so they are added up in partitions.
    choose_words = partial(_top_words_of_partition, store, config.vocabulary)
    partitions = key_runner.map("Choosing words", choose_words, range(store.buckets))
    vocabulary = StreamingReducer(partial(top_words, size=config.vocabulary)).over(partitions)

    domains = range(len(training_sizes))
    samples = [(domain, sampled_pieces[domain]) for domain in domains]
    learn = partial(_learn_from_sample, store, config)
    of_domain = dict(key_runner.map("Finding aspects", learn, samples))
    store.discard("words", "sample", "sample-rows")
    return build_lexicon(
        vocabulary, [of_domain[domain] for domain in domains], config.embedding_model
    )


def load_piece(store: StageStore, piece: int) -> tuple[Corpus, pl.DataFrame]:
    """Return a piece's text, and the `bucket`, `position` and `split` of each kept `row`."""
    corpus = Corpus.from_table(store.load("corpus", store.pieces[piece]))
    row_assignments = pl.DataFrame(store.receive("row-assignments", range(store.buckets), piece))
    return corpus, row_assignments.rename({"sender": "bucket"})


def _count_and_sample(
    store: StageStore, sample_shares: Sequence[float], piece: int
) -> tuple[int, int | None]:
    """Send a piece's word counts and save its sample. Returns the piece and the sample's domain."""
    corpus, row_assignments = load_piece(store, piece)
    training = row_assignments.filter(split=TRAIN).sort("row")
    training_rows = training["row"].to_numpy()
    counts = count_words(corpus.tokens.take(training_rows))
    partitions = (counts["word"].hash() % store.buckets).to_numpy()
    store.send("words", piece, counts.to_arrow(), partitions, store.buckets)
    if training.is_empty():
        return piece, None

    domain = training["domain"][0]
    is_sampled = keys.uniform(training["key"].to_numpy(), 0, "study") < sample_shares[domain]
    has_content = corpus.sizes()[training_rows] > 0
    sample = training.filter(is_sampled & has_content)
    # Joining drops the terms that the sample doesn't use.
    sample_corpus = Corpus.concat([corpus.take(sample["row"].to_numpy())])
    store.save("sample", piece, sample_corpus.to_table())
    store.save("sample-rows", piece, sample.select("key", "rating").to_arrow())
    return piece, domain


def _top_words_of_partition(store: StageStore, size: int, partition: int) -> pl.DataFrame:
    counts = store.receive("words", range(len(store.pieces)), partition)
    return top_words(pl.DataFrame(counts), size)


def _learn_from_sample(
    store: StageStore, config: PrepareConfig, sample: tuple[int, list[int]]
) -> tuple[int, DomainLexicon]:
    domain, pieces = sample
    corpus = Corpus.concat([Corpus.from_table(store.load("sample", piece)) for piece in pieces])
    rows = pa.concat_tables(store.load("sample-rows", piece) for piece in pieces)
    # In a fixed order, sums of floats come out the same for any order of the input.
    order = np.argsort(rows["key"].to_numpy())
    ratings = rows["rating"].to_numpy()[order]
    return domain, fit_domain(
        corpus.take(order), ratings, config.aspect_source(), config.max_aspects
    )
