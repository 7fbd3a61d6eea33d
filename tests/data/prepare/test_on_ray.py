"""`prepare` and `inspect` on Ray Data give what threads give, and take Datasets."""

import gzip
import json

import polars as pl
import pytest

from raytrain import synthetic
from raytrain.data import readers
from raytrain.data.prepare import build, prepare
from raytrain.data.readers import inspect, inspection
from raytrain.distributed import cluster
from raytrain.errors import RaytrainError

PIECE_BYTES = 300_000

pytestmark = pytest.mark.usefixtures("ray_cluster")


@pytest.fixture(scope="module")
def films():
    return pl.DataFrame(synthetic.reviews(1500))


@pytest.fixture(scope="module")
def books():
    return pl.DataFrame(synthetic.reviews(1000, domain="books"))


@pytest.fixture
def on_ray(tmp_path, monkeypatch):
    """Returns the manifest of `prepare` on Ray, in small pieces."""

    def run(files, **settings):
        with monkeypatch.context() as patch:
            patch.setattr(cluster, "is_named", lambda address: True)
            patch.setattr(readers, "PIECE_BYTES", PIECE_BYTES)
            prepare(files, tmp_path / "on-ray", **{"buckets": 3, **settings})
        return json.loads((tmp_path / "on-ray" / "manifest.json").read_text())

    return run


def dataset_of(*tables):
    import ray.data

    return ray.data.from_arrow([table.to_arrow() for table in tables])


def test_every_file_is_the_same_as_from_threads(prepared, on_ray, films, books, tmp_path):
    """One input is cut by byte ranges and the other is a stream. Every stage has work."""
    plain = tmp_path / "films.jsonl"
    packed = tmp_path / "books.jsonl.gz"
    off_scale = films[:1].with_columns(rating=55.0)
    pl.concat([films, off_scale], how="vertical_relaxed").write_ndjson(plain)
    packed.write_bytes(gzip.compress(pl.concat([books, films[:30]]).write_ndjson().encode()))
    settings = {"auxiliary": packed, "split": "cold", "core": 2}
    manifest = on_ray(plain, **settings)
    assert manifest == prepared(plain, **settings).manifest
    assert manifest["counts"]["auxiliary"]["also_in_target"] > 0


@pytest.mark.parametrize("left_out", [[], ["text"]], ids=["with text", "without"])
def test_empty_pieces_and_buckets(prepared, on_ray, films, left_out):
    shelved = films.drop(left_out).with_columns(shelf=pl.int_range(pl.len()) < 6)
    settings = {"where": "shelf=true", "buckets": 8}
    manifest = on_ray(shelved, **settings)
    assert manifest == prepared(shelved, **settings).manifest
    assert 0 in [bucket["reviews"] for bucket in manifest["buckets_of_all_rows"]]


def test_datasets_give_what_tables_give(prepared, on_ray, films, books):
    """Without times the last repeat wins, so the order of the blocks must be kept."""
    names = {"user": "reviewerID", "item": "asin", "rating": "overall", "text": "reviewText"}
    repeats = films[:200].with_columns(rating=6 - pl.col("rating"))
    train = pl.concat([films[:1200], repeats]).drop("time").rename(names)
    parts = {"valid": films[1200:1300], "test": films[1300:], "auxiliary": books}
    blocks = dataset_of(train[:900], train[:0], train[900:1000], train[1000:])
    lazy = blocks.map_batches(lambda batch: batch, batch_size=None)
    manifest = on_ray(lazy, **{name: dataset_of(rows) for name, rows in parts.items()})
    assert manifest == prepared(train, **parts).manifest
    assert not lazy.context.execution_options.preserve_order


def test_blocks_may_differ_in_their_columns(films):
    import ray.data

    numbered = films.with_columns(pl.col("user").str.slice(1).cast(pl.Int64))
    first = numbered[:700].drop("text")
    second = numbered[700:].cast({"user": pl.String})
    mixed = second.to_pandas().astype({"user": object})
    mixed.loc[0, "user"] = int(mixed.loc[0, "user"])
    found = inspect(dataset_of(first).union(ray.data.from_pandas(mixed)))
    assert (found.reviews, found.with_text) == (1500, 800)
    assert (found.users, found.items) == (films["user"].n_unique(), films["item"].n_unique())


def test_a_datasets_mistakes_are_one_message(on_ray, films, capfd):
    broken = films.with_columns(pl.col("rating").cast(pl.String))
    broken[1400, "rating"] = "five"
    [row] = inspect(dataset_of(broken[:1000], broken[1000:])).skipped_rows
    assert (row["file"], row["place"]) == ("the Dataset", "row 1401")
    for dataset, message in [
        (dataset_of(films.drop("user")), "^the Dataset has no user column"),
        (dataset_of(films[:0]), "^the Dataset has no rows"),
        (dataset_of(films).map(lambda row: 1 / 0), "^the Dataset failed with ZeroDivisionError"),
    ]:
        with pytest.raises(RaytrainError, match=message):
            on_ray(dataset)
    assert "Traceback" not in capfd.readouterr().err


def test_a_refusal_is_one_message_and_leaves_nothing(on_ray, films, tmp_path, capfd):
    with pytest.raises(RaytrainError, match=r"^the split column holds 'U0"):
        on_ray(films.with_columns(part="user"), split="column:part")
    junk = tmp_path / "junk.csv.gz"
    junk.write_bytes(gzip.compress(b"user,item,rating\n" + b"u,i,3\n" * 50 + b"junk\n" * 400_000))
    with pytest.raises(RaytrainError, match="rows are broken, too many to skip"):
        on_ray(junk)
    cut = tmp_path / "cut.jsonl.gz"
    cut.write_bytes(gzip.compress(films.write_ndjson().encode() * 8)[:-1000])
    with pytest.raises(RaytrainError, match=r"^\S+ is cut short or damaged"):
        on_ray(cut)
    assert not list(tmp_path.glob("on-ray*"))
    assert "Traceback" not in capfd.readouterr().err


def test_inspect_finds_what_it_finds_on_threads(films, books, tmp_path, monkeypatch):
    files = [tmp_path / "films.csv", tmp_path / "books.jsonl.gz"]
    files[0].write_text(films.write_csv() + "u,i,55,,\n")
    files[1].write_bytes(gzip.compress(books.write_ndjson().encode()))
    on_threads = inspect(files)
    monkeypatch.setattr(inspection, "PIECE_BYTES", 100_000)
    assert inspect(files, address="auto") == on_threads
    assert (on_threads.reviews, on_threads.skipped) == (2500, 1)


def test_ray_resumes_what_threads_began_and_sees_damage(
    prepared, on_ray, films, tmp_path, monkeypatch, capsys
):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(readers, "PIECE_BYTES", PIECE_BYTES)
        patch.setattr(build, "write_shards", interrupt)
        prepare(films, tmp_path / "on-ray", buckets=3)
    next(tmp_path.glob("on-ray.partial/*/corpus/*")).write_bytes(b"junk")
    assert on_ray(films) == prepared(films).manifest
    said = capsys.readouterr().err
    assert "Resuming after the stage 'count_words'" in said
    assert "Starting again" in said
