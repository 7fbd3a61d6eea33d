"""Each mistake gets its message, and leaves nothing behind."""

import polars as pl
import pytest

from raytrain import synthetic
from raytrain.data.prepare import prepare
from raytrain.errors import RaytrainError

ROWS = pl.DataFrame(synthetic.reviews(200))


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (ROWS, {"split": "latest"}, "choose from random, time, cold"),
        (ROWS, {"train_share": 80}, "train_share=80"),
        (ROWS, {"core": 0}, "core=0"),
        (ROWS, {"aspects": "missing.txt"}, "missing.txt is no file"),
        (ROWS, {"split": "cold"}, "`auxiliary`"),
        (ROWS, {"split": "column:fold"}, "fold"),
        (ROWS, {"where": "user=nobody"}, "user=nobody"),
        (ROWS[:1], {}, "only one distinct review"),
        (ROWS.drop("time"), {"split": "time"}, "none has one"),
        (
            ROWS.with_columns(fold=pl.lit("test")),
            {"split": "column:fold"},
            "puts no review in train",
        ),
        (
            ROWS.with_columns(fold=pl.Series(["train", None] * 100)),
            {"split": "column:fold"},
            "holds ''",
        ),
        (
            ROWS,
            {"auxiliary": ROWS.rename({"user": "item", "item": "user"})},
            "columns of one of them are swapped",
        ),
        (
            ROWS,
            {"auxiliary": ROWS.with_columns(user="x" + pl.col("user"))},
            "look like 'U0.* and 'xU0",
        ),
    ],
)
def test_refusals(prepared, tmp_path, rows, settings, message):
    with pytest.raises(RaytrainError, match=message):
        prepared(rows, **settings)
    assert not list(tmp_path.iterdir())


def test_one_file_cannot_be_both_domains(prepared, tmp_path):
    file = synthetic.write(tmp_path / "reviews.jsonl", 100)
    with pytest.raises(RaytrainError, match="are also in the target domain"):
        prepared(file, auxiliary=tmp_path / "*.jsonl")


def test_finished_data_is_replaced_only_when_asked(prepared):
    data = prepared(ROWS)
    with pytest.raises(RaytrainError, match="overwrite"):
        prepare(ROWS, data.path, seed=1)
    prepare(ROWS, data.path, seed=1, buckets=2, overwrite=True)
    assert data.manifest["config"]["seed"] == 1
