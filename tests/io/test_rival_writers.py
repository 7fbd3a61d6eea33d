"""Commands that write the same folder, or are cut off as they publish it, on a disk and on S3."""

import pytest

from raytrain.errors import RaytrainError
from raytrain.io import locks
from raytrain.io.atomic import atomic_output
from raytrain.io.manifest import StoredFolder, kind_of, write_manifest
from raytrain.io.paths import StoragePath
from tests import breaking


@pytest.fixture(scope="module")
def bucket():
    with breaking.moto_bucket("failures") as place:
        yield place


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def out(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("bucket") / tmp_path.name / "run"
    return StoragePath.of(tmp_path / "run")


def fill(draft, content, name="file"):
    (draft.result / "weights" / name).write_bytes(content)
    write_manifest(draft.result, "run", {}, {})


def test_one_writer_at_a_time(out):
    with atomic_output(out, "run", overwrite=False, job="a") as draft:
        fill(draft, b"first")
        with pytest.raises(RaytrainError, match="another raytrain command is writing"):
            atomic_output(out, "run", overwrite=True, job="a").__enter__()
    assert (out / "weights" / "file").read_bytes() == b"first"
    assert out.parent.file_names() == ["run/manifest.json", "run/weights/file"]


def test_orphaned_workers_cannot_reach_a_later_attempt(out):
    with (
        pytest.raises(KeyboardInterrupt),
        atomic_output(out, "run", overwrite=False, job="a") as abandoned,
    ):
        raise KeyboardInterrupt
    with atomic_output(out, "run", overwrite=True, job="b") as draft:
        fill(draft, b"later")
        fill(abandoned, b"orphan")
        (abandoned.work / "checkpoint").write_bytes(b"orphan")
        assert not draft.work.files()
    assert (out / "weights" / "file").read_bytes() == b"later"


def test_a_strangers_folder_is_left_alone(out):
    notes = StoragePath(f"{out}.partial") / "work-notes"
    notes.write_bytes(b"mine")
    with pytest.raises(RaytrainError, match="in the way"):
        atomic_output(out, "run", overwrite=True).__enter__()
    assert notes.read_bytes() == b"mine"


@pytest.mark.slow
def test_a_stalled_writer_loses_its_lease_and_publishes_nothing(bucket, monkeypatch):
    out = bucket / "stalled"
    with monkeypatch.context() as patch:
        patch.setattr(locks, "RENEWAL_SECONDS", 10_000)
        stalled = atomic_output(out, "run", overwrite=True, job="a")
        draft = stalled.__enter__()
        (draft.work / "checkpoint").write_bytes(b"")
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1)
    with atomic_output(out, "run", overwrite=False, job="a") as successor:
        assert successor.work.file_names() == ["checkpoint"]
        fill(successor, b"successor")
    fill(draft, b"stalled")
    with pytest.raises(RaytrainError, match="has taken over"):
        stalled.__exit__(None, None, None)
    assert (out / "weights" / "file").read_bytes() == b"successor"


@pytest.mark.slow
def test_a_publication_that_was_cut_off_is_neither_read_nor_in_the_way(bucket, monkeypatch):
    out = bucket / "cut" / "run"

    def cut_off(source, target):
        target.write_bytes(b"")
        raise OSError("the connection was lost")

    with monkeypatch.context() as patch:
        patch.setattr(StoragePath, "copy_to", cut_off)
        with (
            pytest.raises(RaytrainError, match="connection was lost"),
            atomic_output(out, "run", overwrite=False) as draft,
        ):
            fill(draft, b"cut off", name="stray")
    with pytest.raises(RaytrainError, match="is not finished"):
        StoredFolder.open(out, "run")
    with pytest.raises(KeyboardInterrupt), atomic_output(out, "run", overwrite=False):
        raise KeyboardInterrupt
    with atomic_output(out, "run", overwrite=False) as draft:
        fill(draft, b"whole")
    assert kind_of(out) == "run"
    assert out.parent.file_names() == ["run/manifest.json", "run/weights/file"]


@pytest.mark.slow
def test_a_missing_bucket_is_one_message(bucket):
    with pytest.raises(RaytrainError, match="cannot make s3://absent/run"):
        atomic_output(StoragePath.of("s3://absent/run"), "run", overwrite=False).__enter__()
