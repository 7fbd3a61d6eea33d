"""Reads times of any spelling as milliseconds since 1970."""

from dataclasses import dataclass

import polars as pl

from raytrain.errors import RaytrainError, argument

_CLOCKS = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
_ISO_FORMATS = (
    "%Y-%m-%d",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%d %H:%M:%S%.f%#z",
    "%Y-%m-%d %H:%M:%S%.f UTC",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%dT%H:%M",
)
# Dates that any of _CLOCKS may follow.
_UNAMBIGUOUS_DATES = (
    "%Y/%m/%d",
    "%m %d, %Y",
    "%d.%m.%Y",
    "%d %B %Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
)
_DAY_OR_MONTH_FIRST = (("%d/%m/%Y", "%m/%d/%Y"), ("%d/%m/%y", "%m/%d/%y"), ("%d-%m-%Y", "%m-%d-%Y"))
_OTHER_FORMATS = (
    "%a %b %d %H:%M:%S %z %Y",  # Goodreads and Twitter.
    "%a %b %d %H:%M:%S %Y",
    "%a, %d %b %Y %H:%M:%S %z",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%Y-%m",
    "%B %Y",
)
_WORDS_FOR_UNKNOWN = [
    *("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "unknown", "\\n"),
    *("0000-00-00", "0000-00-00 00:00:00"),
]

_DAY_MS = 86_400_000
# A number is a Unix time if, in one of the usual units, it falls in the years 1973 to 2199.
_FIRST_SECOND = 1e8
_LAST_SECOND = 7_258_118_400
# Counters may pass _FIRST_SECOND, but a sample that reaches the year 1989 holds real times.
_LARGEST_COUNTER = 6e8
# What pandas makes of seconds or milliseconds that it takes for nanoseconds.
_MISTAKEN_UNIT = r"^1970-01-01[ T]00:\d\d:\d\d\.\d{3}0*[1-9]"


@dataclass(frozen=True)
class DateNumber:
    """A way to write a date as one number from `low` to `high`."""

    low: int
    high: int
    date_format: str | None
    """The format of its digits, or None for a spreadsheet's days since 1900."""
    padding: str = ""
    """Digits that the format needs after the number's own."""

    def covers(self, numbers: pl.Series) -> pl.Series:
        """Mark the numbers that are in this spelling's range."""
        return numbers.is_between(self.low, self.high).fill_null(False)

    def parse(self, numbers: pl.Series) -> pl.Series:
        """Return milliseconds since 1970, with null for a number that is not such a date."""
        numbers = numbers.set(~self.covers(numbers), None)
        if self.date_format is None:
            days_since_1970 = numbers - 25_569
            return (days_since_1970 * _DAY_MS).round().cast(pl.Int64)
        whole = numbers.set((numbers != numbers.floor()).fill_null(False), None)
        digits = whole.cast(pl.Int64).cast(pl.String) + self.padding
        return _parse_dates(digits, self.date_format)


_SPREADSHEET_DAYS = DateNumber(30_000, 60_000, None)  # The years 1982 to 2064.
_SHORT_NUMBERS = (
    DateNumber(1900, 2100, "%Y"),
    DateNumber(1900_01, 2100_12, "%Y%m"),
    DateNumber(1900_01_01, 2100_12_31, "%Y%m%d"),
)
# These overlap with Unix times, so they apply only to a file whose sample shows them.
_LONG_NUMBERS = (
    DateNumber(1900_01_01_00, 2100_12_31_23, "%Y%m%d%H%M", padding="00"),
    DateNumber(1900_01_01_0000, 2100_12_31_2359, "%Y%m%d%H%M"),
    DateNumber(1900_01_01_000000, 2100_12_31_235959, "%Y%m%d%H%M%S"),
)


@dataclass(frozen=True)
class TimeFormat:
    """How one source spells its times. One choice per source keeps its pieces in agreement."""

    given: str | None = None
    """The user's strptime format, which is tried first."""
    dates: tuple[str, ...] = ()
    """The strptime formats for cells that are not numbers, in the order to try them."""
    numbers: tuple[DateNumber, ...] = ()
    """The spellings for numbers, besides Unix times."""
    counter_step: int | None = None
    """If the numbers only give an order, the milliseconds that are stored for a step of 1."""

    @property
    def caveat(self) -> str | None:
        """What the user should know about how the times are read, if anything."""
        if self.counter_step:
            return "are not dates, and only give the order of the reviews"
        if _SPREADSHEET_DAYS in self.numbers:
            return "are read as a spreadsheet's days since 1900"
        return None


def choose_format(source: str, sample: pl.Series | None, given: str | None) -> TimeFormat:
    """Choose a source's time format from its first times, or check the one that was `given`.

    Raises RaytrainError if the times are ambiguous, or if none can be read.
    """
    strings = pl.Series(dtype=pl.String)
    if sample is not None:
        strings = known_times(sample)
        _refuse_mistaken_unit(source, strings)
    if sample is not None and sample.dtype.is_temporal():
        strings = strings.clear()

    if given:
        try:
            _parse_dates(strings, given)
        except pl.exceptions.PolarsError as error:
            raise RaytrainError(
                f"{argument('time_format', given)} is not a usable format: {error}"
            ) from None
        time_format = TimeFormat(given=given)
    else:
        time_format = _guess_format(source, strings)

    _, is_unreadable = to_milliseconds(strings, time_format)
    if len(strings) and is_unreadable.all():
        raise RaytrainError(
            f"{source}: cannot read times such as {strings[0][:40]!r}; describe them, as in "
            f"{argument('time_format', '%d/%m/%Y')}, or leave them out with "
            f"{argument('columns', {'time': ''})}"
        )
    return time_format


def known_times(cells: pl.Series) -> pl.Series:
    """Return the cells as strings, without those that are empty or a word for an unknown time."""
    strings = cells.cast(pl.String).str.strip_chars().drop_nulls()
    return strings.filter(~_is_word_for_unknown(strings))


def to_milliseconds(cells: pl.Series, time_format: TimeFormat) -> tuple[pl.Series, pl.Series]:
    """Convert dates, integers or strings to times, and mark the cells that cannot be read.

    A time is null if it is unreadable or unknown. Negative numbers mean unknown, and so do 0 and
    the first instant of 1970, except among counters.
    """
    if cells.dtype.is_temporal():
        return _null_if_zero(cells.dt.epoch("ms")), pl.repeat(False, len(cells), eager=True)
    if cells.dtype == pl.String:
        cells = cells.str.strip_chars()
    numbers = cells.cast(pl.Float64, strict=False)
    times = _from_numbers(numbers, time_format)
    if time_format.given:
        times = _parse_dates(cells.cast(pl.String), time_format.given).fill_null(times)

    is_unread = times.is_null() & cells.is_not_null() & (numbers > 0).fill_null(True)
    if not is_unread.any():
        return times, is_unread
    strings = cells.cast(pl.String)
    for date_format in time_format.dates:
        dates = _parse_dates(strings.set(~is_unread, None), date_format)
        is_unread &= dates.is_null()
        times = times.fill_null(_null_if_zero(dates))
        if not is_unread.any():
            return times, is_unread
    return times, is_unread & ~_is_word_for_unknown(strings)


def _refuse_mistaken_unit(source: str, strings: pl.Series) -> None:
    mistaken = strings.filter(strings.str.contains(_MISTAKEN_UNIT))
    if 2 * len(mistaken) > len(strings):
        raise RaytrainError(
            f"{source}: times such as {mistaken[0][:40]!r} are numbers that were taken for "
            "nanoseconds; convert them again with their unit, as in pandas.to_datetime(times, "
            f"unit='s'), or leave them out with {argument('columns', {'time': ''})}"
        )


def _guess_format(source: str, strings: pl.Series) -> TimeFormat:
    all_numbers = strings.cast(pl.Float64, strict=False)
    dates = strings.filter(all_numbers.is_null()).unique(maintain_order=True)
    date_formats = _guess_date_formats(source, dates)
    numbers = all_numbers.filter(all_numbers > 0)
    if numbers.is_empty():
        return TimeFormat(dates=date_formats, numbers=_SHORT_NUMBERS)

    has_unix_times = (numbers >= _LARGEST_COUNTER).any()
    spellings = list(_SHORT_NUMBERS)
    if not has_unix_times and _SPREADSHEET_DAYS.covers(numbers).any():
        spellings.append(_SPREADSHEET_DAYS)
    for spelling in _LONG_NUMBERS:
        covered = numbers.filter(spelling.covers(numbers))
        if len(covered) and spelling.parse(covered).count() >= 0.9 * len(covered):
            spellings.append(spelling)
    calendar = TimeFormat(dates=date_formats, numbers=tuple(spellings))
    if has_unix_times or len(dates) > len(numbers):
        return calendar

    # Counters pass through the ranges of years and of spreadsheet days, but don't keep to them.
    misfits = _from_numbers(numbers, calendar).null_count()
    if 10 * misfits <= len(numbers):
        return calendar
    milliseconds = numbers * 1000
    has_fine_fractions = ((milliseconds - milliseconds.round()).abs() > 1e-6).any()
    return TimeFormat(counter_step=10**9 if has_fine_fractions else 1000)


def _guess_date_formats(source: str, strings: pl.Series) -> tuple[str, ...]:
    """Return the ISO formats and any others that `strings` have, with those that fit first."""
    fitting = []
    for date_format in _ISO_FORMATS:
        if strings.is_empty():
            break
        is_unread = _parse_dates(strings, date_format).is_null()
        if not is_unread.all():
            fitting.append(date_format)
        strings = strings.filter(is_unread)
    if len(strings):
        dates = list(_UNAMBIGUOUS_DATES)
        for day_first, month_first in _DAY_OR_MONTH_FIRST:
            dates.append(_day_or_month_first(source, strings, day_first, month_first))
        candidates = [date + clock for date in dates for clock in _CLOCKS]
        for date_format in (*candidates, *_OTHER_FORMATS):
            if _parse_dates(strings, date_format).count():
                fitting.append(date_format)
    return tuple(dict.fromkeys([*fitting, *_ISO_FORMATS]))


def _day_or_month_first(source: str, strings: pl.Series, day_first: str, month_first: str) -> str:
    """Return the format that reads more of `strings`. Raise if both read some, and as many."""

    def readable(date: str) -> pl.Series:
        parsed = [_parse_dates(strings, date + clock) for clock in _CLOCKS]
        return strings.filter(pl.select(pl.coalesce(parsed)).to_series().is_not_null())

    by_day = readable(day_first)
    by_month = readable(month_first)
    if len(by_day) == len(by_month) > 0:
        example = by_day[:1]
        clock = next(each for each in _CLOCKS if _parse_dates(example, day_first + each).count())
        raise RaytrainError(
            f"{source}: dates such as {example[0]!r} may have the day or the month first; say "
            f"which with {argument('time_format', day_first + clock)} or "
            f"{argument('time_format', month_first + clock)}"
        )
    return month_first if len(by_month) > len(by_day) else day_first


def _from_numbers(numbers: pl.Series, time_format: TimeFormat) -> pl.Series:
    if time_format.counter_step:
        # Larger numbers would overflow, or are Unix times in another unit.
        is_counter = numbers.is_between(0, _LAST_SECOND).fill_null(False)
        counters = numbers.set(~is_counter, None)
        return (counters * time_format.counter_step).round().cast(pl.Int64)
    if numbers.null_count() == len(numbers):
        return numbers.cast(pl.Int64)
    times = _from_unix_times(numbers)
    has_small_numbers = times.null_count() > numbers.null_count()
    for spelling in time_format.numbers:
        if has_small_numbers or spelling in _LONG_NUMBERS:
            is_covered = spelling.covers(numbers)
            if is_covered.any():
                times = spelling.parse(numbers).zip_with(is_covered, times)
    return times


def _from_unix_times(numbers: pl.Series) -> pl.Series:
    """Convert seconds, milliseconds, microseconds and nanoseconds, told apart by their size."""
    times = pl.repeat(None, len(numbers), dtype=pl.Int64, eager=True)
    for per_second in (1, 10**3, 10**6, 10**9):
        in_unit = numbers.is_between(_FIRST_SECOND * per_second, _LAST_SECOND * per_second)
        if in_unit.any():
            milliseconds = (numbers * (1000 / per_second)).round().cast(pl.Int64, strict=False)
            if in_unit.all():
                return milliseconds
            times = milliseconds.zip_with(in_unit.fill_null(False), times)
    return times


def _parse_dates(strings: pl.Series, date_format: str) -> pl.Series:
    dates = strings.str.to_datetime(date_format, time_unit="ms", strict=False)
    # %Y also takes a year of two digits, which would put 01/02/24 in antiquity.
    is_ancient = (dates.dt.year() < 1000).fill_null(False)
    return dates.dt.epoch("ms").set(is_ancient, None)


def _is_word_for_unknown(strings: pl.Series) -> pl.Series:
    return strings.str.to_lowercase().is_in(_WORDS_FOR_UNKNOWN).fill_null(False)


def _null_if_zero(times: pl.Series) -> pl.Series:
    is_zero = times == 0
    if not is_zero.any():
        return times
    return times.set(is_zero.fill_null(False), None)
