"""Writing DATA/skipped.parquet, one piece at a time."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from raytrain.data import readers
from raytrain.data.prepare.inputs import DomainInput
from raytrain.data.prepare.reading import InputRead
from raytrain.data.prepare.store import StageStore
from raytrain.data.readers.scales import Scale
from raytrain.distributed.stages import Engine, ReadTask, Stage
from raytrain.io.paths import StoragePath


@dataclass(frozen=True)
class _OffScaleJob:
    piece: int
    file: str
    first_review: int
    kept_range: Scale
    reason: str


def list_off_scale(
    engine: Engine, store: StageStore, domains: Sequence[DomainInput], read: InputRead
) -> set[int]:
    """Save the rows whose rating is off the scale as "off-scale", and return their pieces' keys."""
    tasks = [
        ReadTask(job.piece, partial(_describe_off_scale, store, job))
        for job in _off_scale_jobs(domains, read)
    ]
    engine.run(Stage.read("list_skipped_rows", tasks).write(partial(store.save, "off-scale")))
    return {task.key for task in tasks}


def write_skipped(
    store: StageStore, read: InputRead, off_scale_pieces: Collection[int], out: StoragePath
) -> None:
    """Write the rows that the readers skipped and those off the scale, if there are any."""
    if not any(domain.skipped for domain in read.domains):
        return
    with out.create() as file, pq.ParquetWriter(file, readers.SKIPPED_SCHEMA) as writer:
        for piece in read.pieces:
            if piece.has_skipped:
                writer.write_table(store.load("skipped", piece.key))
            if piece.key in off_scale_pieces:
                writer.write_table(store.load("off-scale", piece.key))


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
            yield _OffScaleJob(piece.key, file, first_review, kept, verdict.off_scale_reason)


def _describe_off_scale(store: StageStore, job: _OffScaleJob) -> pa.Table:
    rows = store.frame("keys", job.piece, "row", "user", "item", "rating")
    off_scale = rows.filter(~job.kept_range.contains())
    described = off_scale.select(
        file=pl.repeat(job.file, pl.len()),
        place=pl.format("review {}", pl.col("row").cast(pl.Int64) + job.first_review),
        reason=pl.repeat(job.reason, pl.len()),
        content=pl.format("user {}, item {}, rating {}", "user", "item", "rating"),
    )
    return described.to_arrow().cast(readers.SKIPPED_SCHEMA)
