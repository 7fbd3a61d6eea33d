import pandas as pd
import pytest

from raytrain.errors import RaytrainError

DAY = 1706659200000  # 31 January 2024
NOON = DAY + 12 * 3_600_000


def table(*times):
    return "user\titem\trating\ttime\n" + "".join(f"u\ti\t1\t{time}\n" for time in times)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        *(
            (day, DAY)
            for day in (
                DAY // 1000,
                DAY,
                DAY * 1000,
                DAY * 10**6,
                "1706659200.0",
                "20240131",
                "45322",
            )
        ),
        *(
            (day, DAY)
            for day in ("2024-01-31", "2024/01/31", "01 31, 2024", "31.01.2024", "31 Jan 2024")
        ),
        *((day, DAY) for day in ("31/01/2024", "1/31/2024", "1/31/24", "January 31, 2024")),
        *(
            (noon, NOON)
            for noon in (
                "2024-01-31 12:00:00",
                "2024-01-31T12:00:00Z",
                "2024-01-31T14:00:00.000+02:00",
            )
        ),
        ("1/31/2024 12:00", NOON),
        ("Wed Jan 31 05:00:00 -0700 2024", NOON),
        ("Wed, 31 Jan 2024 12:00:00 GMT", NOON),
        *((noon, NOON) for noon in ("2024013112", "202401311200", "20240131120000")),
        *((first, DAY - 30 * 86_400_000) for first in ("2024", "2024.0", "202401", "2024-01")),
        *((unknown, None) for unknown in (0, "1970-01-01", "0000-00-00 00:00:00", "#N/A")),
        *((absent, None) for absent in (-1, "", "NaN", "n/a")),
    ],
)
def test_spellings_of_a_time(write, rows, written, expected):
    assert rows(write(table(written)), "time") == [(expected,)]


def test_one_date_settles_the_order_of_day_and_month_for_the_file(write, rows):
    assert rows(write(table("01/02/2024", "31/01/2024")), "time", piece_bytes=1) == [
        (DAY + 86_400_000,),
        (DAY,),
    ]


def test_ambiguous_dates_need_a_format(write, rows):
    path = write(table("01/02/2024"))
    with pytest.raises(RaytrainError, match="day or the month first"):
        rows(path)
    assert rows(path, "time", time_format="%d/%m/%Y") == [(DAY + 86_400_000,)]
    with pytest.raises(RaytrainError, match="time_format="):
        rows(path, time_format="%Q")


def test_unreadable_times(write, read, rows):
    assert read(write(table("2024-01-31", "soon"))).skipped["reason"].to_pylist() == [
        "the time cannot be read"
    ]
    path = write(table("soon"))
    with pytest.raises(RaytrainError, match="cannot read times such as 'soon'"):
        rows(path)
    assert rows(path, "time", columns=["time="]) == [(None,)]


def milliseconds(*dates):
    return [(None if date is None else pd.Timestamp(date).value // 10**6,) for date in dates]


def test_kinds_of_time_may_be_mixed(write, rows):
    path = write(table(2010, 201003, 20100315, "2011-02-03", 1400025600, 0))
    assert rows(path, "time") == milliseconds(
        "2010-01-01", "2010-03-01", "2010-03-15", "2011-02-03", "2014-05-14", None
    )
    assert rows(write(table("2024-01-30", 45322, -1)), "time") == milliseconds(
        "2024-01-30", "2024-01-31", None
    )


@pytest.mark.parametrize("dtype", ["int16", "float64"])
def test_years_in_a_table(rows, dtype):
    frame = pd.DataFrame({"user": 1, "item": 2, "rating": 3, "date": [2010, 0, 1999]})
    assert rows(frame.astype({"date": dtype}), "time") == milliseconds("2010", None, "1999")


@pytest.mark.parametrize(
    "counters",
    [[0, 1, 2, 3], list(range(1, 250_000, 3)), [0.0001, 0.0002, 0.5], [2010.25, 2010.5, 2011]],
    ids=["few", "through years and months", "fractions", "fractional years"],
)
def test_counters_keep_their_order_and_are_named(write, rows, capsys, counters):
    times = [time for (time,) in rows(write(table(*counters)), "time", piece_bytes=1 << 18)]
    assert times == sorted(set(times))
    assert len(times) == len(counters)
    assert "only give the order" in capsys.readouterr().err


@pytest.mark.parametrize("misfit", [7, 45322, 9999999999, 1e25])
def test_a_number_that_is_no_date_is_not_dated(write, read, misfit):
    batch = read(write(table(*[DAY // 1000] * 20, misfit)))
    assert set(batch.reviews["time"].to_pylist()) == {DAY}
    assert batch.skipped["reason"].to_pylist() == ["the time cannot be read"]


def test_any_number_is_seconds_if_the_format_says_so(write, rows):
    assert rows(write(table(0, 2010)), "time", time_format="%s") == [(0,), (2_010_000,)]


def test_the_advice_for_ambiguous_dates_includes_their_clock(write, rows):
    path = write(table("01/02/2024 12:00"))
    with pytest.raises(RaytrainError, match="time_format='%d/%m/%Y %H:%M'"):
        rows(path)
    assert rows(path, "time", time_format="%d/%m/%Y %H:%M") == [(NOON + 86_400_000,)]


def test_seconds_that_pandas_took_for_nanoseconds_are_refused(write, rows):
    times = pd.to_datetime([1500086400, 1500172800])
    frame = pd.DataFrame({"user": 1, "item": 2, "rating": 3, "time": times})
    for given in (frame, write(frame.to_csv(index=False))):
        with pytest.raises(RaytrainError, match="taken for nanoseconds"):
            rows(given)
