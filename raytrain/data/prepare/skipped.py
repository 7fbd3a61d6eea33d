"""Writing DATA/skipped.parquet, one piece at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl
import pyarrow.parquet as pq

from raytrain.data import readers
from raytrain.data.prepare.inputs import DomainInput
from raytrain.data.prepare.reading import InputRead
from raytrain.data.prepare.work import StageStore
from raytrain.data.readers.scales import Scale
from raytrain.distributed.runner import Runner
from raytrain.io.paths import StoragePath


@dataclass(frozen=True)
class _OffScaleJob:
    piece: str
    file: str
    first_review: int
    kept_range: Scale
    reason: str


def write_skipped(
    runner: Runner,
    store: StageStore,
    domains: Sequence[DomainInput],
    read: InputRead,
    out: StoragePath,
) -> None:
    """Write the rows that the readers skipped and those off the scale, if there are any."""
    if not any(domain.skipped for domain in read.domains):
        return
    jobs = list(_off_scale_jobs(domains, read))
    described = set(runner.map("Listing skipped rows", partial(_describe_off_scale, store), jobs))
    with out.create() as file, pq.ParquetWriter(file, readers.SKIPPED_SCHEMA) as writer:
        for piece in read.pieces:
            if piece.has_skipped:
                writer.write_table(store.load("skipped", piece.name))
            if piece.name in described:
                writer.write_table(store.load("off-scale", piece.name))
    store.discard("skipped", "off-scale")


def _off_scale_jobs(domains: Sequence[DomainInput], read: InputRead) -> Iterator[_OffScaleJob]:
    """Yield a job for each piece that may have a rating off the scale."""
    earlier_reviews: Counter[tuple[int, int]] = Counter()
    for piece in read.pieces:
        verdict = read.domains[piece.domain].verdict
        kept = verdict.kept_range
        first_review = earlier_reviews[piece.domain, piece.source] + 1
        earlier_reviews[piece.domain, piece.source] += piece.rows
        if not verdict.off_scale or piece.rating_range is None:
            continue
        if piece.rating_range.low < kept.low or piece.rating_range.high > kept.high:
            file = domains[piece.domain].sources[piece.source].name
            yield _OffScaleJob(piece.name, file, first_review, kept, verdict.off_scale_reason)


def _describe_off_scale(store: StageStore, job: _OffScaleJob) -> str:
    rows = store.frame("keys", job.piece, "row", "user", "item", "rating")
    off_scale = rows.filter(~job.kept_range.contains()).sort("row")
    described = off_scale.select(
        file=pl.repeat(job.file, pl.len()),
        place=pl.format("review {}", pl.col("row").cast(pl.Int64) + job.first_review),
        reason=pl.repeat(job.reason, pl.len()),
        content=pl.format("user {}, item {}, rating {}", "user", "item", "rating"),
    )
    store.save("off-scale", job.piece, described.to_arrow().cast(readers.SKIPPED_SCHEMA))
    return job.piece
