"""An input keeps its own split, and a drawn split is what its name says or is refused."""

import zipfile
from collections import Counter

import polars as pl
import pytest

from raytrain import synthetic
from raytrain.data.prepare import prepare
from raytrain.errors import RaytrainError

ROWS = pl.DataFrame(synthetic.reviews(1200)).unique(["user", "item"], maintain_order=True)[:1000]
BOOKS = pl.DataFrame(synthetic.reviews(1000, domain="books"))
PARTS = {"train": ROWS[:500], "valid": ROWS[500:700], "test": ROWS[700:]}
OWN = {"train": 500, "valid": 200, "test": 300}
DRAWN = {"train": 720, "valid": 80, "test": 200}
ROW = pl.int_range(pl.len())
START = 1_500_000_000
YEAR = 365 * 86_400


def sizes(data):
    return Counter(data.reviews.filter(domain="target")["split"])


def write(folder, names, parts=None):
    for name, rows in zip(names.split(), parts or PARTS.values(), strict=True):
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        writers = {".csv": rows.write_csv, ".parquet": rows.write_parquet}
        writers.get(file.suffix, rows.write_ndjson)(file)
    return folder


@pytest.mark.parametrize(
    "names",
    [
        "Toys.train.csv Toys.valid.csv Toys.test.csv",
        "Toy_Train.train.csv Toy_Train.valid.csv Toy_Train.test.csv",
        "train/a.csv validation/b.csv test/c.csv",
        "split=train/0.parquet split=dev/0.parquet split=test/0.parquet",
        "train-00000-of-00002-ab1.parquet validation-00000-of-00001-c2.parquet test-0-of-1.parquet",
        "trainset.jsonl ValSet.jsonl TEST_data.jsonl",
    ],
)
def test_files_keep_their_split(prepared, tmp_path, names):
    folder = write(tmp_path / "train_test", names)
    data = prepared(folder)
    assert sizes(data) == OWN and data.manifest["config"]["split"] == "files"
    assert set(data.reviews.filter(split="test")["time"]) == set(PARTS["test"]["time"] * 1000)
    assert sizes(prepared([folder / name for name in names.split()])) == OWN
    drawn = prepared(folder, split="random")
    assert sizes(drawn) == DRAWN and drawn.manifest["input"] == data.manifest["input"]


def test_an_archive_and_a_glob_keep_their_split_and_the_config_repeats_it(prepared, tmp_path):
    folder = write(tmp_path / "in", "train.csv dev.csv test.csv")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for file in folder.iterdir():
            archive.write(file, f"benchmark/{file.name}")
    for given in (tmp_path / "all.zip", folder / "*.csv"):
        data = prepared(given, scale="0:5")
        prepare(**data.manifest["config"], out=data.path, overwrite=True)
        assert sizes(data) == OWN and data.manifest["scales"] == [[0, 5]]


@pytest.mark.parametrize(
    "names",
    [
        "trains.csv devices.csv contest.csv",
        "a.csv b.csv test.csv",
        "a.csv valid.csv test.csv",
        "train_sets.csv dolls.csv test_kits.csv",
        "test/a.csv test/b.csv test/train.csv",
    ],
)
def test_names_that_are_no_split(prepared, tmp_path, names):
    assert sizes(prepared(write(tmp_path / "in", names))) == DRAWN


def test_a_file_outside_the_split_is_named(prepared, tmp_path):
    with pytest.raises(RaytrainError, match=r"more\.csv is in none of its parts"):
        prepared(write(tmp_path / "in", "train.csv more.csv test.csv"))


@pytest.mark.parametrize("name", ["all.csv", "all.parquet", "all.jsonl"])
def test_a_column_named_split_is_kept(prepared, tmp_path, name):
    rows = pl.concat(part.with_columns(split=pl.lit(label)) for label, part in PARTS.items())
    data = prepared(write(tmp_path / "in", name, [rows]))
    assert sizes(data) == sizes(prepared(rows.to_pandas())) == OWN
    assert data.manifest["config"]["split"] == "column:split"
    assert sizes(prepared(rows, split="random")) == DRAWN


@pytest.mark.parametrize("value", ["train", "test", "banana"])
def test_a_column_named_split_that_holds_none(prepared, value):
    data = prepared(ROWS.with_columns(split=pl.lit(value)))
    assert sizes(data) == DRAWN and data.manifest["config"]["split"] == "random"


def test_valid_and_test_inputs(prepared, tmp_path):
    train, valid, test = PARTS.values()
    assert sizes(prepared(train, valid=valid, test=[test[:9], test[9:]])) == OWN
    assert sizes(prepared(train, valid=valid)) == {"train": 500, "valid": 200}
    assert sizes(prepared(train, test=test)) == {"train": 450, "valid": 50, "test": 300}
    folder = write(tmp_path / "in", "a.csv b.csv c.csv")
    data = prepared(folder, valid=folder / "b.csv", test=folder / "c.csv", auxiliary=BOOKS)
    assert sizes(data) == OWN and data.summary.counts["target"]["read"] == 1000


def test_a_pair_in_two_parts_is_held_out_and_counted(prepared):
    later = ROWS.with_columns(time=pl.col("time") + 1)
    data = prepared(later, valid=ROWS[500:800], test=PARTS["test"])
    assert sizes(data) == OWN
    assert data.summary.counts["target"]["merged_across_splits"] == 600
    assert set(data.reviews.filter(split="test")["time"]) == set(PARTS["test"]["time"] * 1000)


def test_the_auxiliary_domains_own_split_is_all_for_training(prepared, tmp_path):
    folder = write(tmp_path / "in", "train.csv test.csv", [BOOKS[:500], BOOKS[500:]])
    data = prepared(ROWS, auxiliary=folder)
    assert sizes(data) == DRAWN
    assert set(data.reviews.filter(domain="auxiliary")["split"]) == {"train"}


def timed(time):
    return ROWS.with_columns(time=time)


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (ROWS, {"test": ROWS[:9], "split": "time"}, "can't be combined"),
        (ROWS, {"test": ROWS[:9], "train_share": 0.5}, "does not apply"),
        (ROWS, {"test": ROWS}, "no review is left for train"),
        (ROWS, {"test": BOOKS[:1], "core": 2}, "no review of the given test part"),
        (ROWS, {"split": "files"}, "needs files or folders named"),
        (
            ROWS.with_columns(split=pl.Series(["train", "test", "?", "dev"] * 250)),
            {},
            r"holds '\?'",
        ),
        (timed(START), {"split": "time"}, "all the reviews have the same time, 2017-07-14"),
        (timed(START + (ROW > 750) * YEAR), {"split": "time"}, "only two different times"),
        (timed(START + (ROW - 950).clip(0)), {"split": "time"}, "95% .* test would be no later"),
        (timed(START + ROW.clip(0, 300)), {"split": "time"}, "test would be no later"),
        (timed(START + ROW % 6 * YEAR), {"split": "time"}, "valid would be no later"),
        (timed(pl.when(ROW < 30).then("time")), {"split": "time"}, "only 30 of 1,000 have one"),
        (ROWS, {"split": "cold", "auxiliary": BOOKS.head(5)}, "too few to score"),
        (
            ROWS.with_columns(
                user=pl.lit("one"), item=ROW, text=pl.lit("The very same long text")
            ).vstack(ROWS[:20].with_columns(item=ROW)),
            {},
            "are copies of a single one",
        ),
    ],
)
def test_refusals(prepared, rows, settings, message):
    with pytest.raises(RaytrainError, match=message):
        prepared(rows, **settings)


@pytest.mark.parametrize(
    "time",
    [START + ROW % 37 * 86_400, START + (ROW - 600).clip(0), pl.when(ROW >= 50).then("time")],
)
def test_ordinary_ties_and_a_few_missing_times_are_fine(prepared, time):
    assert sizes(prepared(timed(time), split="time"))["test"] == pytest.approx(200, abs=10)


@pytest.mark.parametrize(
    "change",
    [
        {"text": pl.lit("This user wrote no review.")},
        {"text": pl.lit("n/a"), "time": pl.lit(None, pl.Int64)},
        {"text": pl.when(ROW < 10).then("text"), "time": START},
    ],
)
def test_a_placeholder_makes_no_copies(prepared, change):
    counts = prepared(ROWS.with_columns(**change)).summary.counts["target"]
    assert counts["copies"] < 0.05 * len(ROWS)
