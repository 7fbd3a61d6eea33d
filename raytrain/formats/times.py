"""Times of any spelling, as milliseconds since 1970."""

import polars as pl

from raytrain.errors import RaytrainError

_COMPACT, _SERIAL = "%Y%m%d", "spreadsheet days"
_CLOCKS = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
_ISO = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f%#z")
_OTHER_ISO = (
    "%Y-%m-%d %H:%M:%S%.f%#z",
    "%Y-%m-%d %H:%M:%S%.f UTC",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%dT%H:%M",
)
_PLAIN_DATES = (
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
_ABSENT = ["", "na", "n/a", "nan", "nat", "null", "none", "unknown", "\\n"]
_DAY = 86_400_000


def choose_formats(source: str, sample: pl.Series | None, given: str | None) -> tuple[str, ...]:
    """The date formats of a file, from its first times. One choice per file keeps its pieces in agreement."""
    if sample is None or sample.dtype != pl.String:
        sample = pl.Series(dtype=pl.String)
    text = sample.str.strip_chars().drop_nulls()
    text = text.filter(~text.str.to_lowercase().is_in(_ABSENT)).unique(maintain_order=True)
    if given:
        try:
            _parse_dates(text, given)
        except pl.exceptions.PolarsError as error:
            raise RaytrainError(
                f"--time-format {given!r} is not a usable format: {error}"
            ) from None
        formats: tuple[str, ...] = (given,)
    else:
        formats = _guess(source, text)
    if len(text) and to_milliseconds(text, formats)[1].all():
        raise RaytrainError(
            f"{source}: cannot read times such as {text[0][:40]!r}; describe them with --time-format "
            "(such as '%d/%m/%Y'), or leave them out with --column time="
        )
    return formats


def _guess(source: str, text: pl.Series) -> tuple[str, ...]:
    numbers = text.cast(pl.Float64, strict=False)
    if len(text) and not numbers.has_nulls():
        if (
            text.str.contains(r"^(19|20)\d{6}$").all()
            and not _parse_dates(text, _COMPACT).has_nulls()
        ):
            return (_COMPACT,)
        if numbers.is_between(30_000, 60_000).all():  # As days since 1900, the years 1982 to 2064.
            return (_SERIAL,)
    formats = [*_ISO, *_OTHER_ISO]
    text = text.filter(to_milliseconds(text, tuple(formats))[1])
    if text.is_empty():
        return tuple(formats)
    dates = list(_PLAIN_DATES)
    for rivals in _DAY_OR_MONTH_FIRST:
        days, months = (
            to_milliseconds(text, tuple(date + clock for clock in _CLOCKS))[0] for date in rivals
        )
        if days.count() == months.count() > 0:
            raise RaytrainError(
                f"{source}: dates such as {text.filter(days.is_not_null())[0]!r} may have the day or the month first; "
                f"say which with --time-format '{rivals[0]}' or '{rivals[1]}'"
            )
        dates.append(rivals[months.count() > days.count()])
    candidates = [date + clock for date in dates for clock in _CLOCKS]
    return (
        *(candidate for candidate in candidates if _parse_dates(text, candidate).count()),
        *formats,
    )


def to_milliseconds(cells: pl.Series, formats: tuple[str, ...]) -> tuple[pl.Series, pl.Series]:
    """The times, and which cells hold something that is no time. A negative number means that it is unknown."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.dt.epoch("ms"), pl.repeat(False, len(cells), eager=True)
    text = cells.str.strip_chars()
    numbers = text.cast(pl.Float64, strict=False)
    times = (
        _parse_dates(text, formats[0])
        if formats and (numbers.has_nulls() or len(formats) == 1)
        else None
    )
    times = _epoch(numbers) if times is None else times.fill_null(_epoch(numbers))
    is_unread = times.is_null() & numbers.is_null() & text.is_not_null()
    if is_unread.any():
        is_unread &= ~text.str.to_lowercase().is_in(_ABSENT).fill_null(False)
    for date_format in formats[1:]:
        if not is_unread.any():
            break
        times = times.fill_null(_parse_dates(text.set(~is_unread, None), date_format))
        is_unread &= times.is_null()
    return times, is_unread


def _epoch(numbers: pl.Series) -> pl.Series:
    """The size of a number tells its unit, for any time from 1973 to the year 5000."""
    number = pl.lit(numbers)
    scaled = (
        pl.when(number < 1e11)
        .then(number * 1e3)
        .when(number < 1e14)
        .then(number)
        .when(number < 1e17)
        .then(number / 1e3)
        .when(number < 1e20)
        .then(number / 1e6)
    )
    return pl.select(
        pl.when(number >= 0).then(scaled).round().cast(pl.Int64, strict=False)
    ).to_series()


def _parse_dates(text: pl.Series, date_format: str) -> pl.Series:
    if date_format == _SERIAL:
        days = text.cast(pl.Float64, strict=False) - 25_569
        return (days * _DAY).round().cast(pl.Int64, strict=False)
    times = text.str.to_datetime(date_format, time_unit="ms", strict=False)
    # %Y also takes a year of two digits, which would put 01/02/24 in antiquity.
    return times.dt.epoch("ms").set((times.dt.year() < 1000).fill_null(False), None)
