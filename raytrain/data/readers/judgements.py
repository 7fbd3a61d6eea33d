"""The checks on an input as a whole. `inspect` lists their problems, and `prepare` refuses them."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from raytrain.data.readers import scales
from raytrain.data.readers.ids import NumericIds
from raytrain.data.readers.options import ReadOptions
from raytrain.data.readers.scales import ANY_SCALE, Histogram, Scale
from raytrain.data.readers.tally import ID_ROLES, PieceTally, RowCounts, SkippedRows
from raytrain.data.schema import PIECE_BYTES, Source
from raytrain.errors import RaytrainError, argument

BROKEN_SHARE = 0.01
BROKEN_ROWS = 10
SWAPPED_SHARE = 0.8
# Half of the shortest sound line, "a,b,1\n", because a compressed file's size is an estimate.
_LEAST_ROW_BYTES = 3


@dataclass(frozen=True)
class Verdict:
    """What the checks found in one domain's input."""

    problems: list[str]
    ratings: Histogram
    """The ratings of the rows that are kept."""
    kept_range: Scale
    """A row is kept if its rating is in this range."""
    off_scale: int
    """The number of rows that are not."""
    off_scale_reason: str


class InputChecks:
    """Adds up the tallies of one domain's pieces, and judges them.

    `scale` is the one that the user gave. `prefix` is "auxiliary_" for the auxiliary domain, so
    that messages name its own arguments.
    """

    def __init__(
        self, sources: Sequence[Source], options: ReadOptions, scale: Scale | None, prefix: str = ""
    ) -> None:
        self.sources = sources
        self.counts = [RowCounts() for _ in sources]
        self.ids = {role: NumericIds() for role in ID_ROLES}
        self._options = options
        self._scale = scale
        self._prefix = prefix
        self._is_small = sum(source.size for source in sources) <= PIECE_BYTES
        self._abandoned: dict[int, str] = {}

    def add(self, source: int, tally: PieceTally) -> None:
        """Add the tally of a piece of the source with this index."""
        self.counts[source].add(tally.counts)
        for role, ids in tally.ids.items():
            self.ids[role] = self.ids[role].merge(ids)

    def hopeless(self, source: int, *, is_finished: bool = False) -> str | None:
        """Return the problem if a source has too many broken rows, whatever the rest of it holds.

        The caller may then stop reading. A small input is read whole, for its exact counts.
        """
        counts = self.counts[source]
        if self._is_small and counts.pieces == 1:
            return None
        opened = self.sources[source]
        problem = self.broken_rows(source)
        if not problem or is_finished:
            return problem
        limit = int(_most_broken_rows(opened.size // _LEAST_ROW_BYTES))
        if counts.skipped.broken().total() <= limit:
            return None
        amount = f"more than {limit:,} rows"
        self._abandoned[source] = _too_many_broken(opened.name, amount, counts.skipped)
        return self._abandoned[source]

    def total(self) -> RowCounts:
        """Return the counts of all sources together."""
        total = RowCounts()
        for counts in self.counts:
            total.add(counts)
        return total

    def verdict(self) -> Verdict:
        """Judge everything that was added."""
        total = self.total()
        problems = [self.broken_rows(source) for source in range(len(self.sources))]
        problems.append(self._swapped_ids())
        problems += [ids_spelt_twice(self.ids[role], self.sources, role) for role in ID_ROLES]

        ratings = total.ratings
        kept_range = self._scale or ANY_SCALE
        if ratings and not self._scale:
            named = zip(self.sources, self.counts, strict=True)
            files = {source.name: counts.ratings for source, counts in named if counts.ratings}
            guess = scales.guess_scale(files, f"{self._prefix}scale")
            problems.append(guess.doubt)
            kept_range = scales.separating_range(guess.ratings, ratings)
            ratings = guess.ratings
        problems.append(_tiny_ratings(ratings))
        if not ratings and not any(problems):
            problems.append(self._why_empty(total))
        return Verdict(
            problems=[problem for problem in problems if problem],
            ratings=ratings,
            kept_range=kept_range,
            off_scale=total.reviews - ratings.total(),
            off_scale_reason=self._off_scale_reason(ratings, total),
        )

    def broken_rows(self, source: int) -> str | None:
        """Return the problem if too many of a source's rows so far are broken."""
        if source in self._abandoned:
            return self._abandoned[source]
        counts = self.counts[source]
        sound_rows = counts.reviews + counts.filtered
        return _broken_rows(self.sources[source].name, sound_rows, counts.skipped)

    def _swapped_ids(self) -> str | None:
        for source, counts in zip(self.sources, self.counts, strict=True):
            if counts.swapped and counts.swapped >= SWAPPED_SHARE * counts.reviews:
                swapped = {"user": source.columns["item"], "item": source.columns["user"]}
                return (
                    f"{source.name}: the user and item columns are swapped, as the users look like "
                    f"Amazon's products and the items like its users; "
                    f"pass {argument('columns', swapped)}"
                )
        return None

    def _why_empty(self, total: RowCounts) -> str:
        if total.reviews and self._scale:
            given = argument(f"{self._prefix}scale", str(self._scale))
            return f"all {total.reviews:,} ratings are off the scale given by {given}"
        if total.reviews:
            return (
                f"all {total.reviews:,} ratings are larger than {scales.LARGEST_RATING:g}; "
                f"name the rating column with {argument('columns', {'rating': 'NAME'})}"
            )
        if total.filtered:
            conditions = " and ".join(map(str, self._options.conditions))
            return (
                f"{argument(f'{self._prefix}where')} leaves no rows: none of the "
                f"{total.filtered:,} has {conditions}; check how its values are spelt"
            )
        if total.skipped.reasons:
            commonest = total.skipped.describe_commonest(total.skipped.reasons)
            return f"there is no usable review, as every row is skipped. {commonest}"
        return "there is no usable review"

    def _off_scale_reason(self, kept: Histogram, total: RowCounts) -> str:
        only_zeros_are_off = total.reviews - kept.total() == total.ratings[0] - kept[0]
        if only_zeros_are_off and not self._scale and scales.is_whole_stars(kept):
            return "a rating of 0 among 1-5 stars"
        if not kept and not self._scale:
            return "the rating is too large"
        scale = self._scale or scales.range_of(kept)
        return f"the rating is off the scale of {scale.low:g} to {scale.high:g}"


def refuse(problems: Sequence[str]) -> None:
    """Raise one error with all the problems, if there are any."""
    if problems:
        raise RaytrainError(". Also, ".join(problems))


def check_skipped(name: str, rows_read: int, skipped: pa.Table) -> None:
    """Raise if so many rows are broken that the input is probably misread.

    `rows_read` counts the sound rows: those returned and those that `where` left out.
    """
    if problem := _broken_rows(name, rows_read, SkippedRows.of(skipped)):
        raise RaytrainError(problem)


def ids_spelt_twice(ids: NumericIds, sources: Sequence[Source], role: str) -> str | None:
    """Return the problem if one user or item is both `7` and `7.0` in `sources`."""
    number = ids.find_spelt_twice(sources, role)
    if number is None:
        return None
    return (
        f"the {role} ids include both '{number}' and '{number}.0', which would count as two "
        f"{role}s. pandas writes whole numbers so when a column has a missing value; "
        "save the ids as integers or as text in every file"
    )


def _most_broken_rows(rows: int) -> float:
    return max(BROKEN_SHARE * rows, min(BROKEN_ROWS, rows // 3))


def _broken_rows(name: str, sound_rows: int, skipped: SkippedRows) -> str | None:
    rows = sound_rows + skipped.reasons.total()
    broken = skipped.broken().total()
    if broken <= _most_broken_rows(rows):
        return None
    return _too_many_broken(name, f"{broken:,} of {rows:,} rows", skipped)


def _too_many_broken(name: str, amount: str, skipped: SkippedRows) -> str:
    return (
        f"{name}: {amount} are broken, too many to skip. "
        f"{skipped.describe_commonest(skipped.broken())}. "
        f"Mend the file, or choose other columns with {argument('columns')}"
    )


def _tiny_ratings(ratings: Histogram) -> str | None:
    if len(ratings) < 2 or max(ratings) - min(ratings) >= scales.SMALLEST_RANGE:
        return None
    return (
        f"the ratings run from {min(ratings):g} to {max(ratings):g}, "
        "which is too small a range to compute with; multiply them by a constant"
    )
