"""The published formats, on real samples that are not part of the repository."""

from pathlib import Path

import pandas as pd
import pytest

from raytrain.data.readers import inspect, open_sources, read_pairs, read_reviews
from raytrain.errors import RaytrainError

DATA = Path(__file__).parents[4] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.exists(), reason="needs ../shared/data")

SAMPLES = [
    (
        "amazon2023_all_beauty.jsonl",
        "Amazon 2023",
        6,
        "AGKHLEW2SOWHNMFQIJGBECAF7INQ",
        "B00YQ6X8EO",
        1588687728923,
    ),
    (
        "amazon_reviews_us_sample_us.tsv",
        "amazon_reviews_us",
        49,
        "18778586",
        "B00EDBY7X8",
        1440979200000,
    ),
    (
        "amazon2018_ratings_only.csv",
        "CSV, no header",
        200,
        "AH2IFH762VY5U",
        "B00005N7P0",
        1005177600000,
    ),
    (
        "amazon2014_ratings_only_header_added.csv",
        "CSV",
        200,
        "AKM1MP6P0OYPR",
        "0132793040",
        1365811200000,
    ),
    (
        "amazon2014_ratings_only_excel_mangled.csv",
        "CSV, no header",
        100,
        "AKM1MP6P0OYPR",
        "132793040",
        1365811200000,
    ),
    ("snap2013_finefoods.txt", "Amazon 2013", 200, "A3SGXH7AUHU8GW", "B001E4KFG0", 1303862400000),
    (
        "yelp2013_review.json",
        "Yelp, old",
        100,
        "rLtl8ZkDX5vH5nAx9C3q5Q",
        "9yKzy9PApeiPPOUJEtnvkg",
        1296000000000,
    ),
    (
        "yelp_new_review.json",
        "Yelp",
        200,
        "OyoGAe7OKpv6SyGZT5g77Q",
        "7ATYjTIgM3jUlt4UM3IypQ",
        1325604498000,
    ),
    ("kaggle_finefood_Reviews.csv", "Kaggle", 200, "A3SGXH7AUHU8GW", "B001E4KFG0", 1303862400000),
    (
        "kaggle_yelp.csv",
        "Yelp (CSV)",
        200,
        "rLtl8ZkDX5vH5nAx9C3q5Q",
        "9yKzy9PApeiPPOUJEtnvkg",
        1296000000000,
    ),
    ("recbole_ml-100k.inter", "RecBole", 200, "196", "242", 881250949000),
    (
        "../dumps/All_Beauty_5.json.gz",
        "Amazon 2018",
        5269,
        "A3CIUOJXQ5VDQ2",
        "B0000530HU",
        1472688000000,
    ),
]


@pytest.mark.parametrize(("name", "kind", "count", "user", "item", "time"), SAMPLES)
def test_a_sample_gives_its_rows_whole_or_in_pieces(rows, name, kind, count, user, item, time):
    path = DATA / "formats" / name
    [source] = open_sources([path])
    whole = rows(path, "user item time rating text")
    assert source.format.startswith(kind)
    assert (len(whole), whole[0][:3]) == (count, (user, item, time))
    assert rows(path, "user item time rating text", piece_bytes=source.size // 4) == whole
    assert len(read_pairs(path)) == count


def test_one_set_of_reviews_reads_the_same_in_two_formats(rows):
    columns, formats = "user item rating time text", DATA / "formats"
    assert rows(formats / "kaggle_yelp.csv", columns)[:100] == rows(
        formats / "yelp2013_review.json", columns
    )
    columns = "user item rating time"
    assert rows(formats / "kaggle_finefood_Reviews.csv", columns) == rows(
        formats / "snap2013_finefoods.txt", columns
    )


def test_metadata_is_named():
    with pytest.raises(RaytrainError, match="item metadata, not reviews"):
        open_sources([DATA / "formats" / "amazon2014_meta_loose.json"])


def test_inspect_counts_a_dump():
    found = inspect([DATA / "dumps" / "reviews_Musical_Instruments_5.json.gz"])
    assert (found.reviews, found.users, found.items, found.skipped, found.problems) == (
        10261,
        1429,
        900,
        0,
        [],
    )


def test_zeros_on_the_scale_of_films_are_ratings():
    path = DATA / "bench" / "films-other.parquet"
    ratings = read_reviews([path])["rating"].to_pylist()
    assert 0 in ratings
    assert ratings == pd.read_parquet(path)["rating"].tolist()
