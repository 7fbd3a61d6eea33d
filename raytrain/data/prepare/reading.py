"""The one pass over the input. Each piece is parsed, tallied and tokenised."""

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
from raytrain.data.prepare.store import StageStore
from raytrain.data.prepare.work import AUXILIARY, TARGET, TRAIN, StreamingReducer
from raytrain.data.readers.ids import without_zero_fraction
from raytrain.data.readers.judgements import ids_spelt_twice, refuse
from raytrain.data.readers.scales import Scale
from raytrain.data.readers.tasks import piece_tasks, source_of
from raytrain.distributed.stages import Engine, Output, ReadTask, Stage
from raytrain.errors import RaytrainError
from raytrain.ops import keys
from raytrain.text import Corpus
from raytrain.text.tokens import MARKS, Tokens


@dataclass(frozen=True)
class PieceInfo:
    """Where a piece lies in the input, and what it held."""

    key: int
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

    @property
    def piece_keys(self) -> list[int]:
        """The pieces' keys, in the input's order."""
        return [piece.key for piece in self.pieces]


@dataclass(frozen=True)
class _SourceSettings:
    domain: int
    index: int
    """Among the domain's sources."""
    scale: Scale | None
    part: int | None
    """The part of every row. None takes it from the split column."""
    has_two_domains: bool


@dataclass(frozen=True)
class _PieceReport:
    info: PieceInfo
    tally: readers.PieceTally
    split_labels: SplitLabels
    sample: pl.DataFrame
    has_text: bool


def read_inputs(
    engine: Engine, store: StageStore, domains: Sequence[DomainInput], needs_split_column: bool
) -> InputRead:
    """Read and check every domain, and save each piece's "keys", "corpus" and "skipped" rows.

    With `needs_split_column`, each row must name its part.
    """
    sources = {
        number: (source, partial(_read_piece, store, settings))
        for number, (source, settings) in enumerate(_with_settings(domains))
    }
    tasks, streams = piece_tasks(sources, sizing.piece_bytes(domains))
    collector = _ReportCollector(domains, tasks, needs_split_column)
    stage = Stage.read("read_reviews", tasks, streams, on_report=collector.add)
    engine.run(stage.write(partial(store.save, "keys")))
    return collector.result()


class _ReportCollector:
    """Adds up the pieces' reports on the driver, as they arrive."""

    def __init__(
        self, domains: Sequence[DomainInput], tasks: Sequence[ReadTask], needs_split_column: bool
    ) -> None:
        prefixes = {TARGET: "", AUXILIARY: "auxiliary_"}
        self._checks = [
            readers.InputChecks(domain.sources, domain.options, domain.scale, prefixes[number])
            for number, domain in enumerate(domains)
        ]
        self._samples = [StreamingReducer(sample_rows, 10 * SAMPLE_ROWS) for _ in domains]
        self._has_text = [False for _ in domains]
        self._unread_pieces = Counter(source_of(task.key) for task in tasks)
        self._needs_split_column = needs_split_column
        self._split_labels = SplitLabels()
        self._pieces: list[PieceInfo] = []

    def add(self, report: _PieceReport) -> None:
        """Add a report, and raise a problem that makes it pointless to read on."""
        domain = report.info.domain
        source = report.info.source
        self._pieces.append(report.info)
        self._checks[domain].add(source, report.tally)
        self._samples[domain].add(report.sample)
        self._has_text[domain] |= report.has_text
        if domain == TARGET:
            self._split_labels.add(report.split_labels)
        if self._needs_split_column and self._split_labels.unknown is not None:
            raise RaytrainError(self._split_labels.describe_unknown())
        # A stream's pieces are not known in advance, so its count falls below 0.
        number = source_of(report.info.key)
        self._unread_pieces[number] -= 1
        is_finished = self._unread_pieces[number] == 0
        if problem := self._checks[domain].hopeless(source, is_finished=is_finished):
            raise RaytrainError(problem)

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
            pieces=sorted(self._pieces, key=lambda piece: piece.key),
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


def _with_settings(
    domains: Sequence[DomainInput],
) -> Iterator[tuple[readers.Source, _SourceSettings]]:
    for number, domain in enumerate(domains):
        default_part = None if domain.has_split_column else TRAIN
        for index, source in enumerate(domain.sources):
            part = domain.parts[index] if domain.parts else default_part
            yield source, _SourceSettings(number, index, domain.scale, part, len(domains) > 1)


def _read_piece(
    store: StageStore, source: _SourceSettings, key: int, piece: readers.Piece
) -> Output:
    """Save a piece's tokens, and return the rest of its reviews with its report."""
    batch = piece.read()
    if len(batch.skipped):
        store.save("skipped", key, batch.skipped)
    corpus = Corpus.from_reviews(batch.reviews)
    store.save("corpus", key, corpus.to_table())

    parts: pl.Series | pl.Expr = pl.lit(source.part, pl.Int8)
    split_labels = SplitLabels()
    if source.part is None:
        parts, split_labels = read_split_column(pl.Series(batch.reviews["split"]))
    rows = _key_rows(batch.reviews, corpus, source.domain).with_columns(
        split=parts,
        piece=pl.lit(key, pl.Int64),
        bucket=(pl.col("user_key") % store.buckets).cast(pl.Int32),
    )
    if source.has_two_domains:
        # For finding the same review in both domains.
        rows = rows.with_columns(
            id_key=without_zero_fraction(rows["item"]).hash(),
            words_key=_words_keys(corpus.tokens, rows["text_key"]),
        )

    ratings = rows["rating"].to_numpy()
    rating_range = Scale(float(ratings.min()), float(ratings.max())) if len(rows) else None
    has_skipped = len(batch.skipped) > 0
    report = _PieceReport(
        info=PieceInfo(key, source.domain, source.index, len(rows), has_skipped, rating_range),
        tally=readers.PieceTally.of(batch, key, source.scale),
        split_labels=split_labels,
        sample=sample_rows(rows),
        has_text=bool((rows["text_size"] > 0).any()),
    )
    return Output(rows.to_arrow(), report)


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
