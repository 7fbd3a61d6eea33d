"""The one pass over the input: each piece is parsed, its text tokenised, and its rows' keys sent to their buckets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain import formats, keys
from raytrain.errors import RaytrainError
from raytrain.preparation.inputs import DomainInput
from raytrain.preparation.sizing import piece_bytes
from raytrain.preparation.work import TEST, TRAIN, VALID, Work
from raytrain.runner import Runner
from raytrain.text import DOMAINS, Corpus

_SPLIT_NAMES = {"train": TRAIN, "training": TRAIN, "test": TEST} | dict.fromkeys(
    ("valid", "validation", "val", "dev"), VALID
)
_MOST_RATINGS = 100  # A piece with more distinct ratings than this is not on a scale of stars.


@dataclass(frozen=True)
class _Job:
    domain: int
    source: int
    number: int
    has_split: bool
    piece: formats.Piece


@dataclass(frozen=True)
class _Report:
    name: str
    domain: int
    source: int
    rows: int
    filtered: int
    skipped: pa.Table
    ratings: dict[float, int]
    has_text: bool


@dataclass(frozen=True)
class DomainRead:
    rows: int  # Those that go on.
    filtered: int
    skipped: pa.Table
    strays: list[
        float
    ]  # Ratings whose rows are counted in `skipped`, but are still among the keys.
    has_text: bool


def read_inputs(
    runner: Runner, work: Work, domains: Sequence[DomainInput]
) -> tuple[tuple[str, ...], list[DomainRead]]:
    """Gives the pieces' names, and what each domain held."""
    sources = [
        (d, s, source)
        for d, domain in enumerate(domains)
        for s, source in enumerate(domain.sources)
    ]
    unpack = partial(_jobs, piece_bytes(domains))
    jobs = [job for source in sources if not source[2].is_stream for job in unpack(source)]
    streams = [source for source in sources if source[2].is_stream]
    reports = sorted(
        runner.map_streams("Reading", partial(_read, work), jobs, unpack, streams),
        key=lambda r: r.name,
    )
    read = [
        _judged(
            work, DOMAINS[number], domain, [report for report in reports if report.domain == number]
        )
        for number, domain in enumerate(domains)
    ]
    return tuple(report.name for report in reports), read


def _jobs(piece_bytes: int, numbered: tuple[int, int, formats.Source]) -> Iterator[_Job]:
    domain, index, source = numbered
    for number, piece in enumerate(source.pieces(piece_bytes)):
        yield _Job(domain, index, number, "split" in source.columns, piece)


def _read(work: Work, job: _Job) -> _Report:
    name, batch = f"{job.domain}-{job.source:06d}-{job.number:07d}", job.piece.read()
    corpus = Corpus.of(batch.reviews)
    work.save("corpus", name, corpus.to_table())

    users, items = (
        keys.id_keys(batch.reviews[column].combine_chunks()) for column in ("user", "item")
    )
    reviews = pl.DataFrame(batch.reviews)
    rows = reviews.select(
        "user",
        "item",
        "rating",
        "time",
        user_key=users,
        item_key=keys.mix(items, job.domain),
        domain=pl.lit(job.domain, pl.Int8),
        split=_split_codes(reviews["split"]) if job.has_split else pl.lit(TRAIN, pl.Int8),
        row=pl.int_range(pl.len(), dtype=pl.Int32),
        size=corpus.sizes().astype(np.int32),
        text_size=pl.col("text").str.len_bytes().fill_null(0),
        text_key=pl.col("text").hash(),
        aspects_key=pl.col("aspects").hash(),
    )
    work.send(
        "keys",
        name,
        rows.to_arrow(),
        (users % np.uint64(work.buckets)).astype(np.int32),
        work.buckets,
    )
    work.save(
        "zeros", name, rows.filter(pl.col("rating") == 0).select("row", "user", "item").to_arrow()
    )
    ratings = dict(rows["rating"].value_counts().head(_MOST_RATINGS).iter_rows())
    has_text = bool((rows["text_size"] > 0).any())
    return _Report(
        name, job.domain, job.source, len(rows), batch.filtered, batch.skipped, ratings, has_text
    )


def _split_codes(names: pl.Series) -> pl.Series:
    names = names.fill_null("")
    plain = names.str.strip_chars().str.to_lowercase()
    codes = plain.replace_strict(_SPLIT_NAMES, default=None, return_dtype=pl.Int8)
    if codes.has_nulls():
        strange = names.filter(codes.is_null())[0]
        raise RaytrainError(
            f"the split column holds {strange[:40]!r}; it may hold only train, valid and test"
        )
    return codes


def _judged(work: Work, name: str, domain: DomainInput, reports: Sequence[_Report]) -> DomainRead:
    histogram: Counter[float] = Counter()
    for report in reports:
        histogram.update(report.ratings)
    strays, tables = formats.stray_ratings(histogram), []
    for number, source in enumerate(domain.sources):
        own = [report for report in reports if report.source == number]
        skipped = pa.concat_tables(
            [formats.SKIPPED_SCHEMA.empty_table(), *(report.skipped for report in own)]
        )
        formats.check_skipped(
            source.name, sum(report.rows + report.filtered for report in own), skipped
        )
        tables += [skipped, *(_zeros(work, source.name, own) if strays else ())]
    rows = sum(report.rows for report in reports) - sum(histogram[rating] for rating in strays)
    filtered = sum(report.filtered for report in reports)
    if not rows:
        conditions = " and ".join(map(str, domain.options.conditions))
        cause = f": none of its {filtered:,} rows has {conditions}" if filtered else ""
        raise RaytrainError(f"the {name} domain has no usable review{cause}")
    return DomainRead(
        rows, filtered, pa.concat_tables(tables), strays, any(report.has_text for report in reports)
    )


def _zeros(work: Work, file: str, reports: Sequence[_Report]) -> Iterator[pa.Table]:
    first = 1
    for report in reports:
        described = work.frame("zeros", report.name).select(
            file=pl.repeat(file, pl.len()),
            place=pl.format("review {}", pl.col("row").cast(pl.Int64) + first),
            reason=pl.repeat(formats.STRAY_RATING, pl.len()),
            content=pl.format("user {}, item {}", "user", "item"),
        )
        yield described.to_arrow().cast(formats.SKIPPED_SCHEMA)
        first += report.rows
