"""An interrupted `prepare` goes on after its last finished stage, and never from stale files."""

import json
import os

import polars as pl
import pytest

from raytrain import synthetic
from raytrain.data.prepare import prepare
from raytrain.distributed.threads import ThreadEngine
from raytrain.errors import RaytrainError, StorageError
from raytrain.io.atomic import atomic_output
from raytrain.io.paths import StoragePath
from tests import breaking

pytestmark = pytest.mark.slow
STAGES = [
    "read_reviews",
    "list_skipped_rows",
    "merge_repeats",
    "separate_domains",
    "find_core",
    "draw_split",
    "assign_splits",
    "count_words",
    "write_shards",
]


@pytest.fixture(scope="module")
def rows():
    """With a rating off the scale, a broken row, and reviews that both domains have."""
    films = pl.DataFrame(synthetic.reviews(1200))
    faulty = [films[:1].with_columns(rating=55.0), films[:1].with_columns(item=None)]
    books = pl.DataFrame(synthetic.reviews(800, domain="books"))
    return pl.concat([films, *faulty], how="vertical_relaxed"), pl.concat([books, films[:30]])


@pytest.fixture
def job(rows, tmp_path):
    films, books = rows
    films.write_csv(tmp_path / "films.csv")
    settings = {"core": 2, "buckets": 3, "vocabulary": 200}
    return {"files": tmp_path / "films.csv", "auxiliary": books, **settings}


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    """Runs `prepare`, perhaps until Ctrl-C at the end of a stage. Returns the stages run."""
    run_stage = ThreadEngine.run

    def run(job, *, until=None, error=KeyboardInterrupt, out=tmp_path / "data"):
        stages = []

        def watched(engine, stage):
            run_stage(engine, stage)
            stages.append(stage.name)
            if stage.name == until:
                raise error

        monkeypatch.setattr(ThreadEngine, "run", watched)
        if until:
            with pytest.raises((KeyboardInterrupt, StorageError)):
                prepare(**job, out=out)
        else:
            prepare(**job, out=out)
        return list(dict.fromkeys(stages))

    return run


@pytest.fixture
def assert_undisturbed(attempt, tmp_path):
    def check(job):
        assert attempt(job, out=tmp_path / "fresh")[0] == STAGES[0]
        found, wanted = (
            json.loads((tmp_path / name / "manifest.json").read_text())
            for name in ("data", "fresh")
        )
        assert found == wanted
        assert not (tmp_path / "data.partial").exists()

    return check


@pytest.mark.parametrize("stage", STAGES)
def test_only_the_unfinished_stages_are_run(job, attempt, assert_undisturbed, stage, capsys):
    assert attempt(job, until=stage) == STAGES[: STAGES.index(stage) + 1]
    first = "merge_repeats" if stage == "separate_domains" else stage
    assert attempt(job) == STAGES[STAGES.index(first) :]
    assert ("Resuming after" in capsys.readouterr().err) == (stage != STAGES[0])
    assert_undisturbed(job)


def test_a_failure_of_storage_keeps_the_stages_and_a_refusal_does_not(job, attempt, tmp_path):
    attempt(job, until="count_words", error=OSError("No space left on device"))
    assert attempt(job) == STAGES[-2:]
    with pytest.raises(RaytrainError, match="leaves nothing"):
        prepare(**job | {"core": 500}, out=tmp_path / "refused")
    assert not list(tmp_path.glob("refused*"))


@pytest.mark.parametrize(
    "change",
    [{"seed": 1}, {"buckets": 2}, {"split": "time"}, {"scale": "2:5"}, {"columns": {"text": ""}}],
    ids=lambda change: next(iter(change)),
)
def test_changed_settings_start_again(job, attempt, assert_undisturbed, change):
    attempt(job, until="write_shards")
    assert attempt(job | change)[0] == STAGES[0]
    assert_undisturbed(job | change)


def test_a_changed_file_starts_again_even_with_its_old_size_and_time(job, attempt):
    attempt(job, until="write_shards")
    file = job["files"]
    before = file.stat()
    file.write_text(file.read_text().replace(",5.0,", ",4.0,", 1))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert attempt(job) == STAGES


def test_a_changed_table_starts_again(job, attempt):
    attempt(job, until="write_shards")
    changed = job["auxiliary"].clone()
    changed[400, "text"] = "One review says something else."
    assert attempt(job | {"auxiliary": changed}) == STAGES


def test_changed_businesses_start_again(job, attempt, rows, tmp_path):
    films, _ = rows
    items = films.select(business_id=pl.col("item").drop_nulls().unique().sort())
    businesses = tmp_path / "businesses.csv"
    items.with_columns(city=pl.lit("Reno"), categories=pl.lit("Food")).write_csv(businesses)
    job = {"files": job["files"], "business": businesses, "where": "city=Reno", "buckets": 2}
    attempt(job, until="write_shards")
    businesses.write_text(businesses.read_text().replace("Reno", "Tampa", 1))
    assert attempt(job)[0] == STAGES[0]


DAMAGE = {
    "missing": lambda file, other: file.unlink(),
    "empty": lambda file, other: file.write_bytes(b""),
    "flipped": lambda file, other: file.write_bytes(flip_middle_bit(file.read_bytes())),
    "swapped": lambda file, other: file.write_bytes(other.read_bytes()),
}


def flip_middle_bit(content):
    middle = len(content) // 2
    return breaking.flip_last_bit(content[:middle]) + content[middle:]


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        *(("positioned", damage) for damage in DAMAGE),
        ("corpus", "flipped"),
        ("assignments", "swapped"),
        ("sample", "flipped"),
        ("finished", "missing"),
        ("finished", "flipped"),
    ],
)
def test_damaged_files_give_no_wrong_result(
    job, attempt, assert_undisturbed, tmp_path, kind, damage
):
    attempt(job, until="write_shards")
    *_, other, file = sorted(tmp_path.glob(f"data.partial/*/{kind}/*"))
    DAMAGE[damage](file, other)
    assert STAGES[0] in attempt(job)
    assert_undisturbed(job)


def test_the_checkpoints_of_a_run_are_not_thrown_away(job, tmp_path):
    out = StoragePath.of(tmp_path / "out")
    with (
        pytest.raises(KeyboardInterrupt),
        atomic_output(out, "run", overwrite=False, job="a") as run,
    ):
        (run.work / "checkpoint").write_bytes(b"hours of work")
        raise KeyboardInterrupt
    with pytest.raises(RaytrainError, match="holds unfinished work"):
        prepare(**job, out=out)


def test_resuming_on_s3(job, attempt):
    with breaking.moto_bucket("resuming") as bucket:
        file = bucket / "films.csv"
        content = job["files"].read_bytes()
        file.write_bytes(content)
        job = job | {"files": file}
        attempt(job, until="count_words", out=bucket / "data")
        assert attempt(job, out=bucket / "data") == STAGES[-2:]
        attempt(job, until="count_words", out=bucket / "other")
        file.write_bytes(content.replace(b",5.0,", b",4.0,", 1))
        assert attempt(job, out=bucket / "other") == STAGES
