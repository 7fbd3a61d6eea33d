"""What is in some files, found in one pass with bounded memory."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from raytrain.errors import RaytrainError
from raytrain.formats.dialects import are_amazon_ids
from raytrain.formats.judgements import STRAY_RATING, check_reasons, count_reasons, stray_ratings
from raytrain.formats.options import ReadOptions
from raytrain.formats.schema import PIECE_BYTES, Batch, Source
from raytrain.formats.sources import Inputs, open_sources
from raytrain.progress import bar

EXACT_IDS = 2_000_000
_RATING_VALUES, _BARS, _REASONS = 1000, 21, 20


@dataclass(frozen=True)
class Inspection:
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
    """For each `reason`, its number of `rows`, and the `file`, `place` and `content` of the first."""
    problems: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = []
        for file in self.files:
            columns = ", ".join(f"{role}={name}" for role, name in file["columns"].items())
            lines += [file["name"], f"  format   {file['format']}", f"  columns  {columns}"]
        about = "about " if self.ids_are_estimated else ""
        dates = f" ({self.first_date} to {self.last_date})" if self.first_date else ""
        lines += [
            "",
            f"reviews   {self.reviews:,}, before repeats are merged",
            f"users     {about}{self.users:,}",
            f"items     {about}{self.items:,}",
            f"text      {self.with_text:,}",
            f"times     {self.with_time:,}{dates}",
        ]
        lines += [f"aspects   {self.with_aspects:,}"] if self.with_aspects else []
        lines += [f"filtered  {self.filtered:,}, by --where"] if self.filtered else []
        lines.append(f"skipped   {self.skipped:,}")
        for row in self.skipped_rows:
            where = (
                f" ({row['place']} of {row['file']}: {row['content'][:80]!r})"
                if row["place"]
                else ""
            )
            lines.append(f"  {row['rows']:,}: {row['reason']}{where}")
        if self.ratings:
            most, width = max(self.ratings.values()), max(map(len, self.ratings))
            lines += ["", "ratings"]
            for rating, rows in self.ratings.items():
                lines.append(
                    f"  {rating:>{width}}  {rows:>{len(f'{most:,}')},}  {'#' * round(40 * rows / most)}"
                )
        lines += [f"\nProblem: {problem}" for problem in self.problems]
        return "\n".join(line.rstrip() for line in lines)


def inspect(files: Inputs, **options: Any) -> Inspection:
    """Read `files` as `prepare` would, with its `columns`, `where`, `business` and `time_format`.

    Raises RaytrainError only if one of them cannot be read to its end.
    """
    sources = open_sources(files, ReadOptions.checked(options, "inspect"))
    tally = _Tally()
    with bar("Reading", sum(-(-source.size // PIECE_BYTES) for source in sources)) as update:
        for done, piece in enumerate((piece for source in sources for piece in source.pieces()), 1):
            tally.add(piece.read())
            update(done, "")
    return tally.result(sources)


class _Distinct:
    """Counts ids by their smallest hashes: exactly up to EXACT_IDS, and within about 0.1% beyond."""

    def __init__(self) -> None:
        self._smallest = np.empty(0, np.uint64)

    @property
    def is_estimate(self) -> bool:
        return len(self._smallest) > EXACT_IDS

    def add(self, ids: pl.Series) -> None:
        hashes = ids.hash().to_numpy()
        hashes = hashes[hashes < self._smallest[-1]] if self.is_estimate else hashes
        merged = np.sort(
            np.concatenate([self._smallest, np.sort(hashes)]), kind="stable"
        )  # Merges two sorted runs.
        self._smallest = merged[np.r_[True, merged[1:] != merged[:-1]][: len(merged)]][
            : EXACT_IDS + 1
        ]

    def count(self) -> int:
        return (
            round(EXACT_IDS * 2**64 / int(self._smallest[-1]))
            if self.is_estimate
            else len(self._smallest)
        )


class _Tally:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.ratings: Counter[float] = Counter()
        self.reasons: Counter[str] = Counter()
        self.examples: dict[str, dict[str, Any]] = {}
        self.users, self.items = _Distinct(), _Distinct()
        self.times: list[Any] = []
        self.zeros: list[pl.DataFrame] = []
        self.looks_swapped = False

    def add(self, batch: Batch) -> None:
        reviews = pl.DataFrame(batch.reviews)
        self.counts["filtered"] += batch.filtered
        reasons, examples = count_reasons(batch.skipped)
        self.reasons.update(reasons)
        self.examples = {**examples, **self.examples}
        self.looks_swapped |= are_amazon_ids(
            reviews["item"].head(200).to_list(), reviews["user"].head(200).to_list()
        )
        self._add_ratings(reviews["rating"])
        # Only the whole histogram tells whether zeros count, so they wait, for as long as they are few.
        self.zeros.append(
            reviews.filter(pl.col("rating") == 0).with_columns(pl.col("text").str.head(1))
        )
        self._count(reviews.filter(pl.col("rating") != 0))
        if sum(map(len, self.zeros)) > 100_000:
            self._count_zeros()

    def _add_ratings(self, ratings: pl.Series) -> None:
        if len(self.ratings) > _RATING_VALUES or ratings.n_unique() > _RATING_VALUES:
            ratings = ratings.round_sig_figs(3)
        self.ratings.update(dict(ratings.value_counts().iter_rows()))

    def _count(self, reviews: pl.DataFrame) -> None:
        self.counts.update({role: reviews[role].count() for role in ("text", "time", "aspects")})
        self.users.add(reviews["user"])
        self.items.add(reviews["item"])
        self.times += [
            time for time in (reviews["time"].min(), reviews["time"].max()) if time is not None
        ]

    def _count_zeros(self) -> None:
        self._count(pl.concat(self.zeros))
        self.zeros = [self.zeros[0].clear()]

    def result(self, sources: list[Source]) -> Inspection:
        if stray_ratings(self.ratings):
            self.reasons[STRAY_RATING] = self.ratings.pop(0.0)
            self.examples[STRAY_RATING] = {
                "file": None,
                "place": None,
                "reason": STRAY_RATING,
                "content": None,
            }
        else:
            self._count_zeros()
        return Inspection(
            format=" + ".join(dict.fromkeys(source.format for source in sources)),
            files=[
                {"name": each.name, "format": each.format, "columns": each.columns}
                for each in sources
            ],
            reviews=self.ratings.total(),
            users=self.users.count(),
            items=self.items.count(),
            ids_are_estimated=self.users.is_estimate or self.items.is_estimate,
            skipped=self.reasons.total(),
            filtered=self.counts["filtered"],
            with_text=self.counts["text"],
            with_time=self.counts["time"],
            with_aspects=self.counts["aspects"],
            first_date=_date(min(self.times)) if self.times else None,
            last_date=_date(max(self.times)) if self.times else None,
            ratings=_histogram(self.ratings),
            skipped_rows=[
                {**self.examples[each], "rows": rows}
                for each, rows in self.reasons.most_common(_REASONS)
            ],
            problems=self._problems(sources[0].columns["rating"]),
        )

    def _problems(self, rating_column: str) -> list[str]:
        problems = []
        try:
            check_reasons(
                "prepare would stop",
                self.ratings.total() + self.counts["filtered"],
                self.reasons,
                self.examples,
            )
        except RaytrainError as error:
            problems.append(str(error))
        if self.counts["filtered"] and not self.ratings:
            problems.append("--where leaves no rows; check how its values are spelt")
        if self.looks_swapped:
            problems.append(
                "the users look like Amazon's products and the items like its users; swap with --column"
            )
        if len(self.ratings) == 1:
            problems.append(
                "every rating is the same, so there is nothing to learn; check --column rating=NAME"
            )
        if self.ratings.keys() == {0, 1, 2, 3, 4, 5}:
            problems.append(
                f"0 is common, so it is taken for a rating; if not, add --where '{rating_column}!=0'"
            )
        return problems


def _histogram(ratings: Counter[float]) -> dict[str, int]:
    if len(ratings) <= _BARS:
        return {f"{rating:g}": ratings[rating] for rating in sorted(ratings)}
    counts, edges = np.histogram(list(ratings), bins=10, weights=list(ratings.values()))
    return {
        f"{low:g} to {high:g}": int(rows)
        for low, high, rows in zip(edges, edges[1:], counts, strict=False)
    }


def _date(milliseconds: int) -> str:
    return str(np.datetime64(milliseconds, "ms").astype("datetime64[D]"))
