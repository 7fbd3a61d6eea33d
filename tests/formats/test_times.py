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
    with pytest.raises(RaytrainError, match="--time-format"):
        rows(path, time_format="%Q")


def test_unreadable_times(write, read, rows):
    assert read(write(table("2024-01-31", "soon"))).skipped["reason"].to_pylist() == [
        "the time cannot be read"
    ]
    path = write(table("soon"))
    with pytest.raises(RaytrainError, match="cannot read times such as 'soon'"):
        rows(path)
    assert rows(path, "time", columns=["time="]) == [(None,)]
