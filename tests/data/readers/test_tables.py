import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raytrain.data.readers import open_sources, read_reviews, table_sources
from raytrain.errors import RaytrainError

FRAME = pd.DataFrame(
    {
        "userId": [1, 2, 3],
        "movieId": pd.Categorical(["007", "NA", "-x"]),
        "rating": [0, 10, -3],
        "date": pd.to_datetime(["2024-01-31 01:00+01:00", None, "1970-01-02 01:00+01:00"]),
        "fold": ["train", "test", None],
    }
)


@pytest.mark.parametrize("form", ["pandas", "indexed", "arrow", "polars", "parquet"])
def test_typed_columns(rows, tmp_path, form):
    FRAME.to_parquet(tmp_path / "f")
    given = {
        "pandas": FRAME.assign(unread=[object(), 1, "x"]),
        "indexed": FRAME.set_index(["userId", "movieId"]),
        "arrow": pa.table(FRAME),
        "polars": pl.from_pandas(FRAME),
        "parquet": tmp_path / "f",
    }[form]
    assert rows(
        [given], "user item rating time split", piece_bytes=1, columns={"split": "fold"}
    ) == [
        ("1", "007", 0, 1706659200000, "train"),
        ("2", "NA", 10, None, "test"),
        ("3", "-x", -3, 86_400_000, None),
    ]


def test_a_split_column_is_read_only_when_asked_for(rows):
    assert rows(FRAME.rename(columns={"fold": "split"}), "split") == [(None,)] * 3


def test_missing_values_and_mixed_columns(read):
    frame = pd.DataFrame(
        {"user": [1, np.nan, 3, 4e15], "item": [7, "a", "b", "007"], "rating": [1, 2, np.inf, "4"]}
    )
    batch = read(frame)
    assert batch.reviews.select(["user", "item"]).to_pydict() == {
        "user": ["1", "4000000000000000"],
        "item": ["7", "007"],
    }
    assert batch.skipped["place"].to_pylist() == ["row 2", "row 3"]


def test_aspects_keep_their_values(rows):
    aspects = [[{"sentiment": -1, "aspect": "fit"}], [], None]
    assert rows(FRAME.assign(aspects=aspects), "aspects") == [(each,) for each in aspects]


@pytest.mark.parametrize("column", ["userId", "rating", "date"])
def test_a_column_of_lists_is_refused_at_once(column):
    with pytest.raises(RaytrainError, match=f"column '{column}' holds List"):
        open_sources([FRAME.assign(**{column: [[1], [2], [3]]})])


@pytest.mark.parametrize("group_rows", [100, 1000])
def test_parquet_is_read_in_pieces_even_from_one_huge_row_group(
    read, tmp_path, monkeypatch, group_rows
):
    monkeypatch.setattr(table_sources, "GROUP_LIMIT", 20_000)
    ratings = [None if row == 777 else 1.0 for row in range(1000)]
    pq.write_table(
        pa.table({"user": range(1000), "item": range(1000), "rating": ratings}),
        tmp_path / "f",
        group_rows,
    )
    [source] = open_sources([tmp_path / "f"])
    assert source.is_stream == (group_rows == 1000)
    assert 4 <= len(list(source.pieces(15_000))) <= 6
    batch = read(tmp_path / "f", piece_bytes=15_000)
    assert batch.reviews["user"].to_pylist() == [str(row) for row in range(1000) if row != 777]
    assert batch.skipped["place"].to_pylist() == ["row 778"]


def test_empty_and_truncated_parquet(write, tmp_path):
    FRAME.head(0).to_parquet(tmp_path / "empty")
    with pytest.raises(RaytrainError, match="has no rows"):
        open_sources([tmp_path / "empty"])
    with pytest.raises(RaytrainError, match="cut short or damaged"):
        open_sources([write(FRAME.to_parquet()[:-50])])


def test_a_new_users_reviews_need_no_user(write):
    reviews = read_reviews(
        [write("item,rating,text\na,5,Fine\n"), write([{"asin": "b", "overall": 1}])]
    )
    assert reviews.select(["user", "item", "text", "place"]).to_pydict() == {
        "user": ["new", "new"],
        "item": ["a", "b"],
        "text": ["Fine", None],
        "place": [0, 1],
    }
