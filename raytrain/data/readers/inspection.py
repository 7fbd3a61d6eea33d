"""`inspect`: what is in some files, found with bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from raytrain.config import checks_types
from raytrain.data.readers.judgements import InputChecks, Verdict
from raytrain.data.readers.options import Columns, Filter, ReadOptions
from raytrain.data.readers.scales import Histogram, Scale, ScaleLike, parse_scale
from raytrain.data.readers.sources import Inputs, input_files, is_dataset, open_sources
from raytrain.data.readers.statistics import ReviewStatistics, ScaleAwareCounter, outline
from raytrain.data.readers.tally import PieceTally, SkippedRows
from raytrain.data.readers.tasks import piece_tasks, source_of
from raytrain.data.schema import PIECE_BYTES, Piece, Source
from raytrain.distributed import cluster
from raytrain.distributed.engines import ray_engine
from raytrain.distributed.stages import Engine, Output, Stage
from raytrain.distributed.threads import ThreadEngine
from raytrain.errors import argument
from raytrain.io.paths import PathLike
from raytrain.io.printing import printable

# A smaller input is read in about the time that joining a cluster takes.
RAY_FROM_BYTES = 512 << 20
_MOST_BARS = 21
_MOST_REASONS = 20
_BAR_WIDTH = 40


@dataclass(frozen=True)
class Inspection:
    """What `inspect` found. `prepare` refuses the input if there are `problems`."""

    format: str
    files: list[dict[str, Any]]
    """The `name`, `format` and `columns` of each."""
    reviews: int
    users: int
    items: int
    ids_are_estimated: bool
    skipped: int
    filtered: int
    with_text: int
    with_time: int
    with_aspects: int
    first_date: str | None
    last_date: str | None
    ratings: dict[str, int]
    skipped_rows: list[dict[str, Any]]
    """Each `reason` with its number of `rows`, and the first one's `file`, `place`, `content`."""
    problems: list[str]
    notes: list[str]
    """What is worth knowing, but doesn't stop `prepare`."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain values that JSON can hold."""
        return asdict(self)

    def __str__(self) -> str:
        lines = [*self._file_lines(), "", *self._count_lines(), *self._histogram_lines()]
        for note in self.notes:
            lines += ["", f"Note: {note}"]
        for problem in self.problems:
            lines += ["", f"Problem: {problem}"]
        return "\n".join(printable(line).rstrip() for line in lines)

    def _file_lines(self) -> Iterator[str]:
        for file in self.files:
            columns = ", ".join(f"{role}={name}" for role, name in file["columns"].items())
            yield file["name"]
            yield f"  format   {file['format']}"
            yield f"  columns  {columns}"

    def _count_lines(self) -> Iterator[str]:
        about = "about " if self.ids_are_estimated else ""
        dates = f" ({self.first_date} to {self.last_date})" if self.first_date else ""
        yield f"reviews   {self.reviews:,}, before repeats are merged"
        yield f"users     {about}{self.users:,}"
        yield f"items     {about}{self.items:,}"
        yield f"text      {self.with_text:,}"
        yield f"times     {self.with_time:,}{dates}"
        if self.with_aspects:
            yield f"aspects   {self.with_aspects:,}"
        if self.filtered:
            yield f"filtered  {self.filtered:,}, by {argument('where')}"
        yield f"skipped   {self.skipped:,}"
        for row in self.skipped_rows:
            line = f"  {row['rows']:,}: {row['reason']}"
            if row["place"]:
                line += f" ({row['place']} of {row['file']}: {row['content'][:80]!r})"
            yield line

    def _histogram_lines(self) -> Iterator[str]:
        if not self.ratings:
            return
        most = max(self.ratings.values())
        rating_width = max(map(len, self.ratings))
        count_width = len(f"{most:,}")
        yield ""
        yield "ratings"
        for rating, rows in self.ratings.items():
            marks = "#" * round(_BAR_WIDTH * rows / most)
            yield f"  {rating:>{rating_width}}  {rows:>{count_width},}  {marks}"


@checks_types
def inspect(
    files: Inputs,
    *,
    scale: ScaleLike = None,
    columns: Columns = None,
    where: Filter = None,
    business: PathLike | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    address: str | None = None,
) -> Inspection:
    """Read and check `files` as `prepare` would, and describe them.

    The keywords are `prepare`'s. It raises RaytrainError only if a file cannot be read.
    """
    given_scale = parse_scale(scale)
    options = {
        "columns": columns,
        "where": where,
        "business": business,
        "time_format": time_format,
        "encoding": encoding,
    }
    read_options = ReadOptions.checked(options, "inspect")
    sources = open_sources(files, read_options)

    checks = InputChecks(sources, read_options, given_scale)
    counter = ScaleAwareCounter(given_scale)
    with _choose_engine(files, sources, address) as engine:
        _read(engine, checks, given_scale, counter.add)
        verdict = checks.verdict()
        statistics = counter.finish(verdict.kept_range)
        if statistics is None:
            statistics = _count_again(engine, sources, read_options, verdict.kept_range)

    total = checks.total()
    return Inspection(
        format=" + ".join(dict.fromkeys(source.format for source in sources)),
        files=[
            {"name": source.name, "format": source.format, "columns": source.columns}
            for source in sources
        ],
        reviews=verdict.ratings.total(),
        users=statistics.users.count(),
        items=statistics.items.count(),
        ids_are_estimated=statistics.users.is_estimate or statistics.items.is_estimate,
        skipped=total.skipped.reasons.total() + verdict.off_scale,
        filtered=total.filtered,
        with_text=statistics.filled["text"],
        with_time=statistics.filled["time"],
        with_aspects=statistics.filled["aspects"],
        first_date=_date(min(statistics.times, default=None)),
        last_date=_date(max(statistics.times, default=None)),
        ratings=_bars(verdict.ratings),
        skipped_rows=_skipped_rows(total.skipped, verdict),
        problems=verdict.problems,
        notes=_notes(verdict),
    )


def _choose_engine(
    files: Inputs, sources: Sequence[Source], address: str | None
) -> AbstractContextManager[Engine]:
    """Choose Ray for a Dataset, for a given address, and for a large input on a cluster.

    On one machine threads are faster at any size, as no rows are shuffled.
    """
    listed = files if isinstance(files, list | tuple) else [files]
    is_large = sum(source.size for source in sources) >= RAY_FROM_BYTES
    if address or any(map(is_dataset, listed)) or (is_large and cluster.is_named(None)):
        return ray_engine("inspect", address, input_files(files))
    return nullcontext(ThreadEngine())


class _HopelessError(Exception):
    """A source has too many broken rows to read on."""


def _read(
    engine: Engine,
    checks: InputChecks,
    scale: Scale | None,
    count: Callable[[pl.DataFrame], None],
) -> None:
    """Add each piece's tally to `checks`, and give the `outline` of its reviews to `count`."""
    read_piece = partial(_read_piece, scale)
    unfinished = {index: (source, read_piece) for index, source in enumerate(checks.sources)}
    done: set[int] = set()

    def add(report: tuple[int, PieceTally, pl.DataFrame]) -> None:
        key, tally, reviews = report
        done.add(key)
        checks.add(source_of(key), tally)
        count(reviews)
        if checks.hopeless(source_of(key)):
            del unfinished[source_of(key)]
            raise _HopelessError

    # The stage stops at a hopeless source, and the next goes on with the other sources.
    while unfinished:
        tasks, streams = piece_tasks(unfinished, PIECE_BYTES, frozenset(done))
        with suppress(_HopelessError):
            engine.run(Stage.read("read_reviews", tasks, streams, on_report=add))
            return


def _count_again(
    engine: Engine, sources: Sequence[Source], options: ReadOptions, kept_range: Scale
) -> ReviewStatistics:
    """Read the sources a second time, now that the scale is known."""
    statistics = ReviewStatistics()

    def count(reviews: pl.DataFrame) -> None:
        statistics.add(reviews.filter(kept_range.contains()))

    _read(engine, InputChecks(sources, options, None), None, count)
    return statistics


def _read_piece(scale: Scale | None, key: int, piece: Piece) -> Output:
    batch = piece.read()
    reviews = outline(batch.reviews)
    return Output(reviews.to_arrow(), (key, PieceTally.of(batch, key, scale), reviews))


def _skipped_rows(skipped: SkippedRows, verdict: Verdict) -> list[dict[str, Any]]:
    rows = [{**skipped.examples[reason], "rows": n} for reason, n in skipped.reasons.items()]
    if verdict.off_scale:
        example = {"file": None, "place": None, "reason": verdict.off_scale_reason, "content": None}
        rows.append({**example, "rows": verdict.off_scale})
    return sorted(rows, key=lambda row: -row["rows"])[:_MOST_REASONS]


def _notes(verdict: Verdict) -> list[str]:
    if len(verdict.ratings) != 1:
        return []
    return [
        "every rating is the same, so these are interactions without ratings. `prepare` accepts "
        "them, and models that predict ratings don't. If another column holds the ratings, "
        f"name it with {argument('columns', {'rating': 'NAME'})}"
    ]


def _bars(ratings: Histogram) -> dict[str, int]:
    """Return the rows for each rating, or for each of ten ranges if the ratings are many."""
    if len(ratings) <= _MOST_BARS:
        return {f"{rating:g}": ratings[rating] for rating in sorted(ratings)}
    counts, edges = np.histogram(list(ratings), bins=10, weights=list(ratings.values()))
    ranges = zip(edges[:-1], edges[1:], counts, strict=True)
    return {f"{low:g} to {high:g}": int(rows) for low, high, rows in ranges}


def _date(milliseconds: int | None) -> str | None:
    if milliseconds is None:
        return None
    return str(np.datetime64(milliseconds, "ms").astype("datetime64[D]"))
