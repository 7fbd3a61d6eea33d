"""`prepare` refuses what `inspect` lists as a problem, and skips the same rows."""

import gzip

import polars as pl
import pytest

from raytrain import synthetic
from raytrain.data import readers
from raytrain.data.prepare import prepare, reading
from raytrain.data.readers import ids, inspect
from raytrain.errors import RaytrainError

ROWS = pl.DataFrame(synthetic.reviews(1200)).unique(["user", "item"], maintain_order=True)
NUMBERED = ROWS.select(pl.col("user", "item").str.tail(-1).cast(pl.Int64).cast(pl.String), "rating")


def with_first(rows, column, values):
    return rows.with_columns(rows[column].clone().scatter(range(len(values)), values))


def as_floats(rows, column):
    return rows.with_columns(pl.col(column) + ".0")


@pytest.mark.parametrize(
    ("files", "settings", "cause"),
    [
        (with_first(ROWS, "rating", [0] * 200), {}, "0, which may mean unrated"),
        ([ROWS[:600], ROWS[600:].with_columns(pl.col("rating") * 2)], {}, "different scales"),
        (ROWS, {"scale": (6, 10)}, "are off the scale"),
        (ROWS.with_columns(pl.col("rating") * 1e30), {}, "ratings are larger than"),
        (ROWS.with_columns(pl.col("rating") * 1e-30), {}, "too small a range"),
        (ROWS, {"where": "user=x"}, "no rows"),
        (
            ROWS.with_columns(user="B" + pl.col("user").str.tail(9), item="AX" + pl.col("item")),
            {},
            "swapped",
        ),
        ([NUMBERED[:600], as_floats(NUMBERED[600:], "user")], {}, "the user ids include both"),
        (pl.concat([NUMBERED[1:], as_floats(NUMBERED[:1], "item")]), {}, "item ids include both"),
        (with_first(ROWS.cast({"rating": pl.String}), "rating", ["5", *"x" * 50]), {}, "broken"),
    ],
)
def test_every_problem_is_refused_in_the_same_words(prepared, files, settings, cause):
    [problem] = inspect(files, **settings).problems
    with pytest.raises(RaytrainError) as refusal:
        prepared(files, **settings)
    assert cause in problem and str(refusal.value) == problem


@pytest.mark.parametrize("off", [[999], [55], [-1], [1e30], [99] * 500, [-1] * 500])
def test_ratings_off_the_scale_are_skipped_and_listed(prepared, monkeypatch, off):
    monkeypatch.setattr(readers, "PIECE_BYTES", 50_000)
    rows = with_first(ROWS, "rating", off).reverse()
    data = prepared(rows)
    counts = data.summary.counts["target"]
    found = inspect(rows)
    assert data.manifest["scales"] == data.manifest["scales_of_all_rows"] == [[1, 5]]
    assert counts["skipped"] == counts["off_scale"] == found.skipped == len(off)
    assert (counts["reviews"], counts["users"]) == (found.reviews, found.users)
    skipped = data.table("skipped")
    assert set(skipped["reason"]) == {"the rating is off the scale of 1 to 5"}
    assert (len(skipped), skipped["place"][-1]) == (len(off), f"review {len(rows)}")


def test_a_given_scale_becomes_the_scale_of_its_own_domain(prepared):
    books = pl.DataFrame(synthetic.reviews(500, domain="books"))
    books = books.with_columns(pl.col("rating") * 2)
    rows = with_first(ROWS, "rating", [0] * 900)
    data = prepared(rows, auxiliary=books, scale="0.5:6")
    assert data.manifest["scales"] == [[0.5, 6], [2, 10]]
    assert [counts["skipped"] for counts in data.summary.counts.values()] == [900, 0]

    books = with_first(books, "rating", [0] * 300)
    with pytest.raises(RaytrainError, match=r"auxiliary domain.*auxiliary_scale='1:10'"):
        prepared(ROWS, auxiliary=books, scale="1:5")
    assert prepared(ROWS, auxiliary=books, auxiliary_scale=(1, 10)).manifest["scales"][1] == [1, 10]


@pytest.mark.parametrize("scale", [None, "1:5"])
def test_equal_ratings_are_interactions_without_a_scale(prepared, scale):
    rows = ROWS.with_columns(rating=1)
    found = inspect(rows, scale=scale)
    assert found.problems == [] and "interactions without ratings" in str(found)
    assert prepared(rows, scale=scale).manifest["scales"] == [[1, 1]]


def test_one_float_id_is_found_among_more_than_the_samples_hold(monkeypatch):
    monkeypatch.setattr(ids, "SAMPLE_IDS", 3)
    user = NUMBERED["user"][0]
    [problem] = inspect([NUMBERED, as_floats(NUMBERED[:1], "user")]).problems
    assert f"'{user}' and '{user}.0'" in problem


def test_float_users_in_the_other_domain(prepared):
    other = NUMBERED.with_columns(item="x" + pl.col("item"))
    with pytest.raises(RaytrainError, match="two domains, the user ids include both"):
        prepared(NUMBERED, auxiliary=as_floats(other, "user"))


def test_ids_that_only_look_suspect_are_accepted():
    versions = with_first(NUMBERED, "item", ["9000.0", "1.5", "007"])
    articles = NUMBERED.with_columns(
        item="A" + pl.col("item").str.zfill(12), user="1" + pl.col("user").str.zfill(8)
    )
    for rows in (versions, as_floats(NUMBERED, "user"), articles):
        assert inspect(rows).problems == []


def test_reading_stops_once_the_broken_rows_are_too_many(prepared, tmp_path, monkeypatch):
    file = tmp_path / "junk.csv.gz"
    file.write_bytes(gzip.compress(b"user,item,rating\n" + b"u,i,3\n" * 50 + b"junk\n" * 400_000))
    monkeypatch.setattr(readers, "PIECE_BYTES", 10_000)
    tokenised = []
    tokenise = reading.Corpus.from_reviews
    monkeypatch.setattr(
        reading.Corpus, "from_reviews", lambda rows: tokenised.append(1) or tokenise(rows)
    )
    with pytest.raises(RaytrainError, match="rows are broken, too many to skip"):
        prepared(file)
    assert len(tokenised) < 20  # Of 200 pieces.


def test_overwriting_spares_every_input(prepared, tmp_path):
    out = prepared(ROWS).path
    inside = out / "mine.csv"
    ROWS[:100].write_csv(inside)
    (out / "aspects.txt").write_text("plot\n")
    for files, settings in [
        (tmp_path / "*" / "mine.csv", {}),
        ([ROWS, inside], {}),
        (ROWS, {"aspects": out / "aspects.txt"}),
        (ROWS, {"valid": inside}),
        (ROWS, {"test": tmp_path / "d*" / "m*.csv"}),
        (ROWS, {"auxiliary": [ROWS, inside]}),
        (ROWS, {"business": tmp_path / "*" / "mine.csv"}),
    ]:
        with pytest.raises(RaytrainError, match="would destroy the input"):
            prepare(files, out, overwrite=True, **settings)


def test_data_inside_the_input_folder_is_not_read_as_input(prepared, tmp_path):
    ROWS.write_csv(tmp_path / "reviews.csv")
    prepared(tmp_path)
    assert prepared(tmp_path).summary.counts["target"]["read"] == len(ROWS)


def test_the_summary_spells_out_control_characters(tmp_path):
    assert "\x1b" not in str(prepare(ROWS, tmp_path / "a\x1b[2J", buckets=1))


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("goodreads_zero_means_unrated.json", {}, "scale='1:5'"),
        ("goodreads_zero_means_unrated.json", {"scale": "1:5"}, {"reviews": 9}),
        ("bookcrossing_zero_means_unrated.csv", {}, "scale='1:10'"),
        ("bookcrossing_zero_means_unrated.csv", {"scale": "1:10"}, {"reviews": 9}),
        ("sentinel_99_means_unrated.csv", {}, {"reviews": 11, "skipped": 1}),
        ("all_ratings_are_one.csv", {}, {"reviews": 12}),
        ("amazon_ids_given_swapped.csv", {"columns": ["user=1", "item=2"]}, "swapped"),
        ("placeholder_user_a_google_user.csv", {}, {"reviews": 6, "users": 2, "skipped": 6}),
        ("excel_name_error_ids.csv", {}, {"reviews": 6, "users": 2, "skipped": 6}),
        ("long_ids_rounded_to_exponent.csv", {}, "spreadsheet"),
        ("float_ids_in_one_file", {}, "both '1' and '1.0'"),
        ("presplit_benchmark", {}, {"train": 6, "valid": 2, "test": 4}),
        ("pandas_numbered_header.csv", {"columns": ["user=1", "item=2", "rating=3"]}, {"read": 12}),
        ("datafiniti_dotted_names.csv", {"split": "time", "columns": "item=name"}, {"reviews": 12}),
        ("goodreads_date_added.json", {"split": "time"}, {"reviews": 12}),
        ("google_play_at_column.csv", {"split": "time"}, {"reviews": 12}),
    ],
)
def test_layouts_that_people_bring(prepared, shared, name, settings, expected):
    file = shared.parent / "inputs" / name
    if isinstance(expected, str):
        with pytest.raises(RaytrainError, match=expected):
            prepared(file, **settings)
    else:
        assert expected.items() <= prepared(file, **settings).summary.counts["target"].items()
