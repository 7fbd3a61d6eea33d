"""`inspect`: what is in some files, found with bounded memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from math import ceil
from typing import Any

import numpy as np
import polars as pl

from raytrain.config import checks_types
from raytrain.data.readers.judgements import InputChecks, Verdict
from raytrain.data.readers.options import Columns, Filter, ReadOptions
from raytrain.data.readers.scales import ANY_SCALE, Histogram, Scale, ScaleLike, parse_scale
from raytrain.data.readers.sources import Inputs, open_sources
from raytrain.data.readers.tally import PieceTally, SkippedRows
from raytrain.data.schema import PIECE_BYTES, Source
from raytrain.errors import argument
from raytrain.io.paths import PathLike
from raytrain.io.printing import printable
from raytrain.io.progress import bar

EXACT_IDS = 2_000_000
WAITING_ROWS = 200_000
_MOST_BARS = 21
_MOST_REASONS = 20
_BAR_WIDTH = 40
_OPTIONAL_ROLES = ("text", "time", "aspects")
_STAR_RANGE = Scale(0.5, 5)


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
    counter = _ScaleAwareCounter(given_scale)
    for reviews in _read(sources, checks, given_scale):
        counter.add(reviews)
    verdict = checks.verdict()
    statistics = counter.finish(verdict.kept_range)
    if statistics is None:
        statistics = _ReviewStatistics()
        for reviews in _read(sources, InputChecks(sources, read_options, None), None):
            statistics.add(reviews.filter(verdict.kept_range.contains()))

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


def _read(
    sources: Sequence[Source], checks: InputChecks, scale: Scale | None
) -> Iterator[pl.DataFrame]:
    """Yield each piece's reviews, and add its tally to `checks`."""
    expected_pieces = sum(ceil(source.size / PIECE_BYTES) for source in sources)
    position = 0
    with bar("Reading", expected_pieces) as update:
        for index, source in enumerate(sources):
            for piece in source.pieces():
                batch = piece.read()
                checks.add(index, PieceTally.of(batch, position, scale))
                yield pl.DataFrame(batch.reviews)
                position += 1
                update(position, "")
                if checks.hopeless(index):
                    break


class _DistinctIds:
    """Counts ids by their smallest hashes: exactly up to EXACT_IDS, and within 0.1% beyond."""

    def __init__(self) -> None:
        self._smallest = np.empty(0, np.uint64)

    @property
    def is_estimate(self) -> bool:
        return len(self._smallest) > EXACT_IDS

    def add(self, ids: pl.Series) -> None:
        hashes = ids.hash().to_numpy()
        if self.is_estimate:
            hashes = hashes[hashes < self._smallest[-1]]
        # A stable sort merges two sorted runs in linear time.
        merged = np.sort(np.concatenate([self._smallest, np.sort(hashes)]), kind="stable")
        is_first = np.ones(len(merged), dtype=bool)
        is_first[1:] = merged[1:] != merged[:-1]
        self._smallest = merged[is_first][: EXACT_IDS + 1]

    def count(self) -> int:
        if self.is_estimate:
            return round(EXACT_IDS * 2**64 / int(self._smallest[-1]))
        return len(self._smallest)


class _ReviewStatistics:
    """The users, items, filled columns and extreme times of the reviews that were added."""

    def __init__(self) -> None:
        self.users = _DistinctIds()
        self.items = _DistinctIds()
        self.filled: Counter[str] = Counter()
        self.times: list[int] = []

    def add(self, reviews: pl.DataFrame) -> None:
        self.users.add(reviews["user"])
        self.items.add(reviews["item"])
        self.filled.update({role: reviews[role].count() for role in _OPTIONAL_ROLES})
        times = reviews["time"].drop_nulls().to_numpy()
        if len(times):
            self.times += [int(times.min()), int(times.max())]


class _ScaleAwareCounter:
    """Gathers the statistics of the reviews on the scale, which is known only at the end.

    Rows whose rating is not 0.5 to 5 stars wait for that, for as long as they are few.
    """

    def __init__(self, given_scale: Scale | None) -> None:
        self._given_scale = given_scale
        self._statistics = _ReviewStatistics()
        self._waiting: list[pl.DataFrame] = []
        self._counted_extremes: list[pl.DataFrame] = []

    def add(self, reviews: pl.DataFrame) -> None:
        if self._given_scale:
            self._count(reviews.filter(self._given_scale.contains()))
            return
        self._count(reviews.filter(_STAR_RANGE.contains()))
        unusual = reviews.filter(ANY_SCALE.contains() & ~_STAR_RANGE.contains())
        self._waiting.append(unusual.with_columns(pl.col("text").str.head(1)))
        if sum(map(len, self._waiting)) > WAITING_ROWS:
            self._count(pl.concat(self._waiting))
            self._waiting = []

    def finish(self, kept_range: Scale) -> _ReviewStatistics | None:
        """Return the statistics, or None if rows outside `kept_range` were counted already."""
        for extremes in self._counted_extremes:
            if len(extremes.filter(~kept_range.contains())):
                return None
        if self._waiting:
            self._count(pl.concat(self._waiting).filter(kept_range.contains()))
        return self._statistics

    def _count(self, reviews: pl.DataFrame) -> None:
        self._statistics.add(reviews)
        extremes = pl.min("rating").append(pl.max("rating"))
        self._counted_extremes.append(reviews.select(extremes))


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
