"""No review of the target domain gets into the auxiliary one, and nothing else is kept out."""

import numpy as np
import polars as pl
import pytest

from raytrain import synthetic
from raytrain.data import readers
from raytrain.errors import RaytrainError

pytestmark = pytest.mark.slow

WORLD = synthetic.World(users=200, items=100)
RATING = pl.col("rating")
DAY = 86_400


def generated(count, domain, world=WORLD):
    rows = pl.DataFrame(synthetic.reviews(count, world, domain))
    return rows.unique(["user", "item"], maintain_order=True)


FILMS = generated(2000, "films")
BOOKS = generated(2000, "books")
BOOKS_WITH_FILM_IDS = BOOKS.with_columns(pl.col("item").str.replace("B", "F"))
NO_TEXT = {"text": pl.lit(None, pl.String)}
NO_TIME = {"time": pl.lit(None, pl.Int64)}
BARE = NO_TEXT | NO_TIME
EARLIER = {"time": pl.col("time") - DAY, "text": pl.col("text").str.reverse()}
NEW_IDS = {"item": "v" + pl.col("item")}
CHANGES = {
    "the same": {},
    "no text": NO_TEXT,
    "no times": NO_TIME,
    "ratings only": BARE,
    "another scale": BARE | {"rating": RATING * 2},
    "thumbs": BARE | {"rating": (RATING > 3).cast(pl.Float64)},
    "an earlier version": EARLIER,
    "an earlier rating": EARLIER | {"rating": RATING % 5 + 1},
    "no ratings": BARE | {"rating": pl.lit(1.0)},
    "other ids": NEW_IDS | NO_TIME,
    "other ids, retyped": NEW_IDS | NO_TIME | {"text": pl.col("text").str.to_uppercase() + "<br>"},
    "other ids, no text": NEW_IDS | NO_TEXT,
}


def auxiliary_pairs(data):
    return set(data.reviews.filter(domain="auxiliary").select("user", "item").rows())


def pairs(rows):
    return set(rows.select("user", "item").rows())


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_targets_reviews_are_kept_out(prepared, change):
    copies = FILMS[:700].with_columns(**change)
    books = BOOKS.with_columns(**{name: change[name] for name in change.keys() & {"rating"}})
    data = prepared(FILMS, auxiliary=pl.concat([books, copies]))
    counts = data.summary.counts["auxiliary"]
    assert auxiliary_pairs(data) == pairs(BOOKS)
    assert (counts["also_in_target"], counts["merged"], counts["dropped"]) == (700, 0, 0)
    assert "also in the target" in str(data.summary)


@pytest.mark.parametrize("change", [{}, NO_TEXT, NO_TIME, BARE, EARLIER, NEW_IDS])
@pytest.mark.parametrize("count", [1, 5])
def test_a_few_shared_reviews_among_separate_catalogues(prepared, change, count):
    copies = FILMS.sample(count, seed=1).with_columns(**change)
    assert auxiliary_pairs(prepared(FILMS, auxiliary=[BOOKS, copies])) == pairs(BOOKS)


@pytest.mark.parametrize("change", [{}, NO_TEXT, NO_TIME])
def test_a_few_shared_reviews_among_coinciding_ids(prepared, change):
    copies = FILMS.join(BOOKS_WITH_FILM_IDS, on=["user", "item"], how="anti")[:5]
    data = prepared(FILMS, auxiliary=[BOOKS_WITH_FILM_IDS, copies.with_columns(**change)])
    assert auxiliary_pairs(data) == pairs(BOOKS_WITH_FILM_IDS)


@pytest.mark.parametrize(
    "change",
    [
        {},
        NO_TEXT,
        BARE,
        BARE | {"rating": pl.lit(1)},
        NO_TEXT | {"time": pl.lit(1_500_000_000)},
        NO_TEXT | {"time": pl.col("time") // 10**8 * 10**8},
        NO_TEXT | {"time": 1_500_000_000 + pl.col("user").hash() % 1000 * DAY},
        {"text": pl.lit("This user wrote no review.")},
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_coinciding_ids_lose_nothing(prepared, change, seed):
    world = synthetic.World(users=200, items=100, seed=seed)
    films = generated(3000, "films", world).with_columns(**change)
    books = generated(3000, "books", world).with_columns(pl.col("item").str.replace("B", "F"))
    assert len(pairs(films) & pairs(books)) > 100
    assert auxiliary_pairs(prepared(films, auxiliary=books.with_columns(**change))) == pairs(books)


def test_the_same_pairs_with_unrelated_ratings_lose_nothing(prepared):
    rng = np.random.default_rng(0)
    first, second = (
        FILMS.select("user", "item", rating=rng.integers(1, 6, len(FILMS))) for _ in range(2)
    )
    assert auxiliary_pairs(prepared(first, auxiliary=second)) == pairs(second)


@pytest.mark.parametrize(
    "rows", [FILMS, FILMS.with_columns(**BARE), FILMS[:12].with_columns(**BARE)]
)
def test_one_table_cannot_be_both_domains(prepared, rows):
    with pytest.raises(RaytrainError, match="all the reviews of the auxiliary domain"):
        prepared(rows, auxiliary=rows)


def test_a_short_text_is_one_review_only_with_the_same_rating(prepared):
    heading = {"text": "A review by " + pl.col("user")} | NO_TIME
    films = FILMS.unique("user", maintain_order=True).with_columns(**heading)
    books = BOOKS.unique("user", maintain_order=True).with_columns(**heading)
    assert auxiliary_pairs(prepared(films, auxiliary=books)) == pairs(books)
    copies = films[:3].with_columns(**NEW_IDS)
    assert auxiliary_pairs(prepared(films, auxiliary=[BOOKS, copies])) == pairs(BOOKS)


@pytest.mark.parametrize(
    "names", [("films-other", "films-action"), ("films-action", "films-other"), ("toys", "phones")]
)
def test_real_domains_lose_nothing(prepared, shared, names):
    target, auxiliary = (shared / "bench" / f"{name}.parquet" for name in names)
    data = prepared(target, auxiliary=auxiliary, aspects="off")
    assert data.summary.counts["auxiliary"]["also_in_target"] == 0


def test_item_ids_that_became_floats_still_match(prepared):
    films = FILMS.select("user", pl.col("item").str.tail(-1).cast(pl.Int64).cast(str), "rating")
    with pytest.raises(RaytrainError, match="also in the target"):
        prepared(films, auxiliary=films.with_columns(pl.col("item") + ".0"))


def test_a_version_that_was_merged_away_still_matches(prepared):
    old = FILMS[:1].with_columns(**EARLIER)
    data = prepared([FILMS, old], auxiliary=[BOOKS, old.with_columns(**NEW_IDS)])
    assert auxiliary_pairs(data) == pairs(BOOKS)


def test_overlapping_filters_in_any_order_and_pieces(prepared, monkeypatch):
    rows = FILMS.with_columns(shelf=pl.col("item").hash() % 3)
    filters = {"where": ["shelf=0", "shelf=1"], "auxiliary_where": ["shelf=1", "shelf=2"]}
    data = prepared(rows, core=2, **filters)
    counts = data.summary.counts["auxiliary"]
    assert counts["also_in_target"] == len(rows.filter(shelf=1))
    parts = ("skipped", "filtered", "merged", "also_in_target", "dropped", "reviews")
    assert sum(counts[part] for part in parts) == counts["read"] == len(rows)
    monkeypatch.setattr(readers, "PIECE_BYTES", 50_000)
    again = prepared(rows.reverse(), core=2, **filters)
    assert again.manifest["fingerprint"] == data.manifest["fingerprint"]


@pytest.mark.parametrize("columns", [{}, {"text": ""}])
def test_a_genre_beside_all_films(prepared, shared, columns):
    action, films = (shared / "bench" / f"{name}.parquet" for name in ("films-action", "films"))
    data = prepared(action, auxiliary=films, columns=columns, aspects="off")
    assert not auxiliary_pairs(data) & pairs(pl.read_parquet(action))
