"""The one pass over the input.

Each piece is parsed, tallied and tokenised, and its rows' keys are sent to their users' buckets.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.data import readers
from raytrain.data.prepare import sizing
from raytrain.data.prepare.given_splits import SplitLabels, read_split_column
from raytrain.data.prepare.inputs import DomainInput
from raytrain.data.prepare.placeholders import SAMPLE_ROWS, Placeholders, sample_rows
from raytrain.data.prepare.work import AUXILIARY, TARGET, TRAIN, StageStore, StreamingReducer
from raytrain.data.readers.ids import without_zero_fraction
from raytrain.data.readers.judgements import ids_spelt_twice, refuse
from raytrain.data.readers.scales import Scale
from raytrain.distributed.runner import Runner
from raytrain.errors import RaytrainError
from raytrain.ops import keys
from raytrain.text import Corpus
from raytrain.text.tokens import MARKS, Tokens

_STOP_FILE = "stop-reading"


@dataclass(frozen=True)
class PieceInfo:
    """Where a piece lies in the input, and what it held."""

    name: str
    domain: int
    source: int
    rows: int
    has_skipped: bool
    rating_range: Scale | None


@dataclass(frozen=True)
class DomainRead:
    """What one domain's input held."""

    verdict: readers.Verdict
    skipped: int
    """Includes the rows off the scale, which are still among the keys."""
    filtered: int
    has_text: bool

    @property
    def rows(self) -> int:
        """The number of rows that go on to the next stage."""
        return self.verdict.ratings.total()


@dataclass(frozen=True)
class InputRead:
    """The result of the pass over the input."""

    pieces: list[PieceInfo]
    """In the input's order."""
    domains: list[DomainRead]
    split_labels: SplitLabels
    placeholders: Placeholders


@dataclass(frozen=True)
class _SourceJob:
    domain: int
    index: int
    source: readers.Source
    scale: Scale | None
    part: int | None
    """The part of every row. None takes it from the split column."""


@dataclass(frozen=True)
class _PieceJob:
    domain: int
    source: int
    position: int
    piece: readers.Piece
    scale: Scale | None
    part: int | None


@dataclass(frozen=True)
class _PieceReport:
    info: PieceInfo
    tally: readers.PieceTally
    split_labels: SplitLabels
    sample: pl.DataFrame
    has_text: bool


def read_inputs(
    runner: Runner, store: StageStore, domains: Sequence[DomainInput], *, needs_split_column: bool
) -> InputRead:
    """Read and check every domain. With `needs_split_column`, each row must name its part."""
    sources = list(_source_jobs(domains))
    unpack = partial(_piece_jobs, sizing.piece_bytes(domains))
    streams = [job for job in sources if job.source.is_stream]
    jobs = [piece for job in sources if not job.source.is_stream for piece in unpack(job)]
    read_piece = partial(_read_piece, store, len(domains) > 1)

    collector = _ReportCollector(domains, jobs, needs_split_column)
    problem = None
    try:
        for report in runner.map_streams("Reading", read_piece, jobs, unpack, streams):
            if problem:
                continue
            problem = collector.add(report)
            if problem:
                # The next task to see this file fails, and the runner then stops all the others.
                (store.folder / _STOP_FILE).write_bytes(b"")
    except RaytrainError:
        if not problem:
            raise
    if problem:
        raise RaytrainError(problem)
    return collector.result()


class _ReportCollector:
    """Adds up the pieces' reports on the driver, as they arrive."""

    def __init__(
        self, domains: Sequence[DomainInput], jobs: Sequence[_PieceJob], needs_split_column: bool
    ) -> None:
        prefixes = {TARGET: "", AUXILIARY: "auxiliary_"}
        self._checks = [
            readers.InputChecks(domain.sources, domain.options, domain.scale, prefixes[number])
            for number, domain in enumerate(domains)
        ]
        self._samples = [StreamingReducer(sample_rows, 10 * SAMPLE_ROWS) for _ in domains]
        self._has_text = [False for _ in domains]
        self._unread_pieces = Counter((job.domain, job.source) for job in jobs)
        self._needs_split_column = needs_split_column
        self._split_labels = SplitLabels()
        self._pieces: list[PieceInfo] = []

    def add(self, report: _PieceReport) -> str | None:
        """Add a report, and return a problem that makes it pointless to read on."""
        domain = report.info.domain
        source = report.info.source
        self._pieces.append(report.info)
        self._checks[domain].add(source, report.tally)
        self._samples[domain].add(report.sample)
        self._has_text[domain] |= report.has_text
        if domain == TARGET:
            self._split_labels.add(report.split_labels)
        if self._needs_split_column and self._split_labels.unknown is not None:
            return self._split_labels.describe_unknown()
        # A stream's pieces are not known in advance, so its count falls below 0.
        self._unread_pieces[domain, source] -= 1
        is_finished = self._unread_pieces[domain, source] == 0
        return self._checks[domain].hopeless(source, is_finished=is_finished)

    def result(self) -> InputRead:
        """Refuse the problems of the whole input, or return what it held."""
        verdicts = [checks.verdict() for checks in self._checks]
        problems = list(verdicts[TARGET].problems)
        for verdict in verdicts[AUXILIARY:]:
            problems += [f"the auxiliary domain: {problem}" for problem in verdict.problems]
        refuse(problems)
        if len(self._checks) > 1:
            _check_users_across_domains(*self._checks)

        domains = []
        for checks, verdict, has_text in zip(self._checks, verdicts, self._has_text, strict=True):
            total = checks.total()
            skipped = total.skipped.reasons.total() + verdict.off_scale
            domains.append(DomainRead(verdict, skipped, total.filtered, has_text))
        return InputRead(
            pieces=sorted(self._pieces, key=lambda piece: piece.name),
            domains=domains,
            split_labels=self._split_labels,
            placeholders=Placeholders.find([sample.result() for sample in self._samples]),
        )


def _check_users_across_domains(
    target: readers.InputChecks, auxiliary: readers.InputChecks
) -> None:
    ids = target.ids["user"].merge(auxiliary.ids["user"])
    if problem := ids_spelt_twice(ids, [*target.sources, *auxiliary.sources], "user"):
        raise RaytrainError(f"between the two domains, {problem}")


def _source_jobs(domains: Sequence[DomainInput]) -> Iterator[_SourceJob]:
    for number, domain in enumerate(domains):
        default_part = None if domain.has_split_column else TRAIN
        for index, source in enumerate(domain.sources):
            part = domain.parts[index] if domain.parts else default_part
            yield _SourceJob(number, index, source, domain.scale, part)


def _piece_jobs(piece_bytes: int, job: _SourceJob) -> Iterator[_PieceJob]:
    for position, piece in enumerate(job.source.pieces(piece_bytes)):
        yield _PieceJob(job.domain, job.index, position, piece, job.scale, job.part)


def _read_piece(store: StageStore, has_two_domains: bool, job: _PieceJob) -> _PieceReport:
    if (store.folder / _STOP_FILE).exists():
        raise RaytrainError("the reading was stopped")
    name = f"{job.domain}-{job.source:06d}-{job.position:07d}"
    batch = job.piece.read()
    if len(batch.skipped):
        store.save("skipped", name, batch.skipped)
    corpus = Corpus.from_reviews(batch.reviews)
    store.save("corpus", name, corpus.to_table())

    reviews = pl.DataFrame(batch.reviews)
    parts: pl.Series | pl.Expr = pl.lit(job.part, pl.Int8)
    split_labels = SplitLabels()
    if job.part is None:
        parts, split_labels = read_split_column(reviews["split"])
    rows = _key_rows(batch.reviews, corpus, job.domain).with_columns(split=parts)
    if has_two_domains:
        # For finding the same review in both domains.
        rows = rows.with_columns(
            id_key=without_zero_fraction(rows["item"]).hash(),
            words_key=_words_keys(corpus.tokens, rows["text_key"]),
        )
    buckets = (rows["user_key"].to_numpy() % np.uint64(store.buckets)).astype(np.int32)
    store.send("keys", name, rows.to_arrow(), buckets, store.buckets)

    ratings = rows["rating"].to_numpy()
    rating_range = Scale(float(ratings.min()), float(ratings.max())) if len(rows) else None
    info = PieceInfo(name, job.domain, job.source, len(rows), len(batch.skipped) > 0, rating_range)
    return _PieceReport(
        info=info,
        tally=readers.PieceTally.of(batch, job.position, job.scale),
        split_labels=split_labels,
        sample=sample_rows(rows),
        has_text=bool((rows["text_size"] > 0).any()),
    )


def _key_rows(reviews: pa.Table, corpus: Corpus, domain: int) -> pl.DataFrame:
    """Return all that the buckets need of each review: everything but its text and aspects."""
    user_keys = keys.id_keys(reviews["user"].combine_chunks())
    item_keys = keys.id_keys(reviews["item"].combine_chunks())
    return pl.DataFrame(reviews).select(
        "user",
        "item",
        "rating",
        "time",
        user_key=user_keys,
        item_key=keys.mix(item_keys, domain),
        domain=pl.lit(domain, pl.Int8),
        row=pl.int_range(pl.len(), dtype=pl.Int32),
        size=corpus.sizes().astype(np.int32),
        text_size=pl.col("text").str.len_bytes().fill_null(0),
        text_key=pl.col("text").hash(),
        aspects_key=pl.col("aspects").hash(),
    )


def _words_keys(tokens: Tokens, text_keys: pl.Series) -> pl.Series:
    """Hash each review's bag of words, which case, spacing, punctuation and HTML don't change.

    A review without words keeps the key of its text.
    """
    term_keys = pl.Series(tokens.terms).hash().to_numpy().copy()
    term_keys[: len(MARKS)] = 0
    running_sums = np.zeros(len(tokens.ids) + 1, np.uint64)
    np.cumsum(term_keys[tokens.ids], out=running_sums[1:])
    sums = np.diff(running_sums[tokens.offsets])
    return pl.Series(np.where(sums != 0, sums, text_keys.to_numpy()))
