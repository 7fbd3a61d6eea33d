import itertools

import pandas as pd
import pytest

from raytrain.data.readers import ReadOptions, open_sources, read_pairs
from raytrain.errors import COMMAND_LINE, RaytrainError

ROLES = ["user", "item", "rating", "time", "text", "split"]
TEXTS = [f"It broke after {days} days of use" for days in range(12)]
DATES = [f"2020-03-{day:02}" for day in range(1, 13)]


def reviews(**columns):
    """Twelve reviews by four users of three items, with more columns."""
    ids = {"user": thrice_each("abcd"), "item": list("xyz") * 4, "rating": 4}
    return pd.DataFrame(ids | columns)


def thrice_each(values):
    return [value for value in values for _ in range(3)]


def columns_of(given, **options):
    [source] = open_sources([given], ReadOptions(**options))
    return source.columns


@pytest.fixture(params=["csv", "json", "parquet", "table"])
def saved(request, write):
    """Gives a DataFrame in each kind of source."""
    return {
        "csv": lambda frame: write(frame.to_csv(index=False)),
        "json": lambda frame: write(frame.to_json(orient="records", lines=True)),
        "parquet": lambda frame: write(frame.to_parquet()),
        "table": lambda frame: frame,
    }[request.param]


@pytest.mark.parametrize(
    "names",
    [
        "reviews.username asins reviews.rating reviews.date reviews.text",
        "User-ID ISBN Book-Rating date_added ReviewMessage",
        "userName appId score at content",
        "author.steamid productSku ratingValue timestamp_created review/comment",
        "review_profilename beer_beerid review_overall publishedAtDate reviewFullText",
    ],
)
def test_names_are_recognised_by_meaning(saved, rows, names):
    frame = reviews(time=DATES, text=TEXTS).set_axis(names.split(), axis=1)
    assert list(columns_of(saved(frame)).values()) == names.split()
    assert rows(saved(frame), "user item rating time text")[0] == (
        ("a", "x", 4, 1583020800000, TEXTS[0])
    )


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        ("date", "reviews.date"),
        ("reviews.date", "reviews.dateAdded"),
        ("reviews.dateAdded", "dateAdded"),
        ("date_added", "date_updated"),
        ("at", "repliedAt"),
    ],
)
def test_the_order_of_times(better, worse):
    assert columns_of(reviews(**{worse: DATES, better: DATES}))["time"] == better


@pytest.mark.parametrize(
    ("role", "columns"),
    [
        ("time", {"posted_on": DATES, "submitted_on": DATES}),
        ("text", {"liked": TEXTS, "disliked": TEXTS}),
    ],
)
def test_equal_candidates_are_asked_about(role, columns):
    first, second = columns
    with pytest.raises(RaytrainError, match=f"the {role} could be '{first}' or '{second}'"):
        columns_of(reviews(**columns))
    assert columns_of(reviews(**columns), columns={role: second})[role] == second
    assert role not in columns_of(reviews(**columns), columns={role: ""})


def test_text_and_times_are_found_by_their_values(saved, capsys):
    found = columns_of(saved(reviews(Meinung=TEXTS, Datum=DATES, Hilfreich=range(12))))
    assert (found["text"], found["time"]) == ("Meinung", "Datum")
    assert "'Meinung' is read as the text" in capsys.readouterr().err


def test_text_in_a_file_without_a_header_is_found(write, rows):
    path = write(reviews(text=TEXTS).to_csv(index=False, header=False))
    assert rows(path, "text", columns={"user": 1, "item": 2}) == [(text,) for text in TEXTS]


@pytest.mark.parametrize(
    "columns",
    [
        {"summary": TEXTS, "release_date": DATES, "order_id": range(10**9, 10**9 + 12)},
        {"blurb": TEXTS[:3] * 4, "premiere": DATES[:3] * 4, "year": [1990, 1991, 1992] * 4},
        {"motto": thrice_each(TEXTS[:4]), "first_seen": thrice_each(DATES[:4])},
        {"reviews": range(12), "at": "home", "created": [0, 1] * 6, "time_spent": range(12)},
    ],
    ids=["by name", "of the item", "of the user", "other values"],
)
def test_other_columns_are_not_taken_for_text_or_times(saved, columns):
    assert list(columns_of(saved(reviews(**columns)))) == ["user", "item", "rating"]


@pytest.mark.parametrize("written", ["{} weeks ago", "01/{:02}/2024", "March {}th, 2024"])
def test_unreadable_times_under_a_guessed_name_stop_nothing(rows, capsys, written):
    frame = reviews(date_added=[written.format(number + 1) for number in range(12)])
    assert rows(frame, "time") == [(None,)] * 12
    assert "date_added" in capsys.readouterr().err


def test_a_guessed_time_takes_a_format_and_costs_no_review(rows):
    frame = reviews(date_added=[*["01/02/2024"] * 11, "soon"])
    assert rows(frame, "time", time_format="%d/%m/%Y") == [(1706745600000,)] * 11 + [(None,)]


@pytest.mark.parametrize(("first", "second"), list(itertools.combinations(ROLES, 2)))
def test_one_column_cannot_have_two_roles(first, second):
    with pytest.raises(RaytrainError, match=f"'x' as both the {first} and the {second}"):
        columns_of(reviews(x=3), columns={first: "X", second: 4})


@pytest.mark.parametrize("header", ["0,1,2", '"V1","V2","V3"', "_c0,_c1,_c2"])
def test_a_numbered_header_is_not_a_row(write, rows, header):
    path = write(f"{header}\n7,11,5\n8,12,3\n")
    assert rows(path, columns={"user": 1, "item": 2}) == [("7", "11", 5), ("8", "12", 3)]
    assert read_pairs(path).to_pydict() == {"user": ["7", "8"], "item": ["11", "12"]}


def test_a_numbered_header_with_an_index(write, rows):
    frame = pd.DataFrame([(7, 11, 5), (8, 12, 3)])
    path = write(frame.to_csv())
    with pytest.raises(RaytrainError, match=r"columns=\{'user': 2, 'item': 3}"):
        rows(path)
    with pytest.raises(RaytrainError, match="column 1 is the table's index"):
        rows(path, columns={"user": 1, "item": 2})
    assert rows(path, columns={"user": 2, "item": 3}) == [("7", "11", 5), ("8", "12", 3)]
    for has_index in (True, False):
        pairs = read_pairs(write(frame[[0, 1]].to_csv(index=has_index)))
        assert pairs.to_pydict() == {"user": ["7", "8"], "item": ["11", "12"]}


def test_a_command_is_advised_with_flags(monkeypatch):
    monkeypatch.setenv(COMMAND_LINE, "1")
    with pytest.raises(RaytrainError, match="--column item=NAME"):
        columns_of(reviews().drop(columns="item"))
