"""Learning the lexicon from the training rows: the vocabulary from all of them, the rest from a bounded sample."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain import keys
from raytrain.preparation.config import PrepareConfig
from raytrain.preparation.work import TRAIN, Fold, Work
from raytrain.runner import Runner
from raytrain.text import Corpus, Lexicon
from raytrain.text.learning import Findings, assemble, study
from raytrain.text.vocabulary import count_words, most_used

SAMPLE_TOKENS = 4_000_000  # For each domain: about 40,000 reviews.


def learn_lexicon(
    runner: Runner, light: Runner, work: Work, config: PrepareConfig, training_sizes: Sequence[int]
) -> Lexicon:
    """`training_sizes` are each domain's numbers of tokens and given mentions."""
    shares = [SAMPLE_TOKENS / max(size, 1) for size in training_sizes]
    sampled = defaultdict(list)
    for piece, domain in runner.map(
        "Counting words", partial(_survey, work, shares), range(len(work.pieces))
    ):
        sampled[domain].append(piece)

    # A dump has far more distinct words than it has common ones, so they are added up in parts.
    parts = light.map(
        "Choosing words", partial(_top_words, work, config.vocabulary), range(work.buckets)
    )
    top = partial(most_used, size=config.vocabulary)
    vocabulary = Fold(top).over(parts)
    samples = [(domain, sampled[domain]) for domain in range(len(shares))]
    findings = dict(light.map("Finding aspects", partial(_study, work, config), samples))
    work.discard("words", "sample", "sample-rows")
    return assemble(
        vocabulary, [findings[domain] for domain in sorted(findings)], config.embedding_model
    )


def load_piece(work: Work, piece: int) -> tuple[Corpus, pl.DataFrame]:
    """A piece's text, and the buckets' notices of its rows."""
    notices = pl.DataFrame(work.receive("notices", range(work.buckets), piece)).rename(
        {"sender": "bucket"}
    )
    return Corpus.from_table(work.load("corpus", work.pieces[piece])), notices


def _survey(work: Work, shares: Sequence[float], piece: int) -> tuple[int, int | None]:
    corpus, notices = load_piece(work, piece)
    training = notices.filter(split=TRAIN).sort("row")
    counts = count_words(corpus.tokens.take(training["row"].to_numpy()))
    work.send(
        "words",
        piece,
        counts.to_arrow(),
        (counts["word"].hash() % work.buckets).to_numpy(),
        work.buckets,
    )
    if training.is_empty():
        return piece, None
    domain = training["domain"][0]
    drawn = keys.uniform(training["key"].to_numpy(), 0, "study") < shares[domain]
    sample = training.filter(drawn & (corpus.sizes()[training["row"].to_numpy()] > 0))
    work.save("sample", piece, Corpus.joined([corpus.take(sample["row"].to_numpy())]).to_table())
    work.save("sample-rows", piece, sample.select("key", "rating").to_arrow())
    return piece, domain


def _top_words(work: Work, size: int, part: int) -> pl.DataFrame:
    return most_used(pl.DataFrame(work.receive("words", range(len(work.pieces)), part)), size)


def _study(
    work: Work, config: PrepareConfig, sample: tuple[int, list[int]]
) -> tuple[int, Findings]:
    domain, pieces = sample
    corpus = Corpus.joined([Corpus.from_table(work.load("sample", piece)) for piece in pieces])
    rows = pa.concat_tables(work.load("sample-rows", piece) for piece in pieces)
    order = np.argsort(
        rows["key"].to_numpy()
    )  # Sums of floats then come out the same for any order of the input.
    return domain, study(
        corpus.take(order), rows["rating"].to_numpy()[order], config.source(), config.max_aspects
    )
