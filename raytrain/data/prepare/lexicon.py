"""Learning the lexicon from the training rows.

The vocabulary comes from all of them. Word polarity and aspects come from a bounded sample.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.data.prepare.config import PrepareConfig
from raytrain.data.prepare.reading import InputRead
from raytrain.data.prepare.store import StageStore
from raytrain.data.prepare.work import TRAIN, StreamingReducer
from raytrain.distributed.stages import Engine, Output, Stage, read_tasks
from raytrain.distributed.threads import thread_map
from raytrain.ops import keys
from raytrain.text import Corpus, Lexicon
from raytrain.text.learning import DomainLexicon, build_lexicon, fit_domain
from raytrain.text.vocabulary import count_words, top_words

SAMPLE_TOKENS = 4_000_000  # For each domain: about 40,000 reviews.
_PIECES_A_PARTITION = 8


def choose_words(
    engine: Engine, store: StageStore, read: InputRead, size: int, training_sizes: Sequence[int]
) -> None:
    """Save a "vocabulary" of `size` words, and each piece's "sample" of its training rows.

    `training_sizes` are each domain's numbers of tokens and given aspects.
    """
    sample_shares = [SAMPLE_TOKENS / max(tokens, 1) for tokens in training_sizes]
    # A dump has far more distinct words than common ones, so they are added up in partitions.
    partitions = math.ceil(len(read.pieces) / _PIECES_A_PARTITION)
    pieces = read_tasks(partial(store.load, "assignments"), read.piece_keys)
    vocabulary = StreamingReducer(partial(top_words, size=size))
    choose = partial(_choose_words, size)
    engine.run(
        Stage.read("count_words", pieces)
        .map(partial(_count_words, store, sample_shares, partitions))
        .map_groups("partition", range(partitions), choose, on_report=vocabulary.add)
    )
    store.save("vocabulary", "all", vocabulary.result().to_arrow())


def learn_lexicon(store: StageStore, config: PrepareConfig, read: InputRead) -> Lexicon:
    """Learn the rest of the lexicon from the samples. They are small, so the driver does that."""
    learn = partial(_learn_from_sample, store, config, read)
    domains = list(thread_map(learn, range(len(read.domains))))
    return build_lexicon(store.frame("vocabulary", "all"), domains, config.embedding_model)


def load_corpus(store: StageStore, piece: int) -> Corpus:
    """Return the text of all of a piece's rows."""
    return Corpus.from_table(store.load("corpus", piece))


def _count_words(
    store: StageStore,
    sample_shares: Sequence[float],
    partitions: int,
    piece: int,
    assignments: pa.Table,
) -> pa.Table:
    """Return the word counts of a piece's training rows, and save a sample of those rows."""
    corpus = load_corpus(store, piece)
    training = pl.DataFrame(assignments).filter(split=TRAIN).sort("row")
    training_rows = training["row"].to_numpy()

    shares = np.take(sample_shares, training["domain"].to_numpy())
    is_sampled = keys.uniform(training["key"].to_numpy(), 0, "study") < shares
    has_content = corpus.sizes()[training_rows] > 0
    sample = training.filter(is_sampled & has_content)
    # Joining drops the terms that the sample doesn't use.
    sample_corpus = Corpus.concat([corpus.take(sample["row"].to_numpy())])
    store.save("sample", piece, sample_corpus.to_table())
    store.save("sample-rows", piece, sample.select("key", "rating").to_arrow())

    counts = count_words(corpus.tokens.take(training_rows))
    return counts.with_columns(partition=pl.col("word").hash() % partitions).to_arrow()


def _choose_words(size: int, partition: int, counts: pa.Table) -> Output:
    words = top_words(pl.DataFrame(counts), size)
    return Output(words.to_arrow(), words)


def _learn_from_sample(
    store: StageStore, config: PrepareConfig, read: InputRead, domain: int
) -> DomainLexicon:
    pieces = [piece.key for piece in read.pieces if piece.domain == domain]
    samples = thread_map(partial(store.load, "sample"), pieces)
    corpus = Corpus.concat([Corpus.from_table(sample) for sample in samples])
    rows = pa.concat_tables(thread_map(partial(store.load, "sample-rows"), pieces))
    # In a fixed order, sums of floats come out the same for any order of the input.
    order = np.argsort(rows["key"].to_numpy())
    ratings = rows["rating"].to_numpy()[order]
    return fit_domain(corpus.take(order), ratings, config.aspect_source(), config.max_aspects)
