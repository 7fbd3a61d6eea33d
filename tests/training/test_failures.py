"""Killed processes, full disks, damage and rivals, on one machine. tests/cluster has what takes several."""

import shutil
from pathlib import Path

import psutil
import pytest

from raytrain.distributed import cluster
from raytrain.io import locks
from raytrain.errors import RaytrainError
from raytrain.io.folders import atomic_output, kind_of, read_manifest, write_manifest
from raytrain.io.paths import StoragePath
from tests import breaking
from tests.breaking import (
    RAYTRAIN,
    assert_same_model,
    checkpoints,
    complete,
    resuming,
    train,
    train_arguments,
)


@pytest.fixture(scope="module", autouse=True)
def in_this_process():
    """Even when an earlier test has left the session's Ray running."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster, "named", lambda address: False)
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return breaking.prepare_data(tmp_path_factory.mktemp("failures") / "data")


@pytest.fixture(scope="module", params=breaking.MODELS)
def model(request):
    return request.param


@pytest.fixture(scope="module")
def undisturbed(model, data):
    return train(model, data, data.parent / f"undisturbed-{model}").run


@pytest.fixture(scope="module")
def remains(model, data):
    """What a command leaves when it is killed in the middle of a checkpoint. Until then, it keeps others out."""
    run = data.parent / f"killed-{model}"
    with breaking.start(*RAYTRAIN, *train_arguments(model, data, run)) as command:
        try:
            breaking.freeze_inside_a_checkpoint(run, command, lambda: [psutil.Process(command.pid)])
            with pytest.raises(RaytrainError, match="another raytrain command is writing"):
                train(model, data, run, overwrite=True)
        finally:
            command.kill()
    return Path(f"{run}.partial")


@pytest.fixture
def killed(remains, tmp_path):
    shutil.copytree(remains, tmp_path / "run.partial")
    return tmp_path / "run"


def test_a_killed_command_resumes(model, data, killed, undisturbed, capsys):
    with pytest.raises(RaytrainError, match="is not finished"):
        read_manifest(StoragePath.of(killed), "run")
    expected = resuming(killed)
    train(model, data, killed)
    assert expected in capsys.readouterr().err
    assert_same_model(killed, undisturbed)


def test_two_workers_resume_one_workers_run_and_outlive_a_kill(model, data, killed, undisturbed):
    first, expected = complete(killed)[-1], [resuming(killed)]
    with breaking.start(*RAYTRAIN, *train_arguments(model, data, killed, "--workers=2")) as command:
        try:
            if model == "aae-rs":  # A restart is slow, and tests/cluster has one for each model.
                breaking.wait_until(lambda: complete(killed)[-1].name > first.name, command)
                survivor, victim = breaking.freeze_inside_a_checkpoint(
                    killed, command, lambda: breaking.train_workers(command.pid)
                )
                expected.append(resuming(killed))
                victim.kill()
                survivor.resume()
            output = command.communicate(timeout=breaking.DEADLINE)[0]
        finally:
            command.kill()
    assert command.returncode == 0, output
    assert all(line in output for line in expected), output
    assert "Traceback" not in output
    assert_same_model(killed, undisturbed)


DAMAGES = {
    "flipped bit": (
        "bucket-00003.safetensors",
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
    ),
    "emptied": ("shared.safetensors", lambda content: b""),
    "altered index": (
        "index.json",
        lambda content: content.replace(b'"best_epoch": ', b'"best_epoch": 1'),
    ),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    model, data, killed, undisturbed, damage, capsys
):
    newest, expected = complete(killed)[-1], resuming(killed, back=2)
    name, spoil = DAMAGES[damage]
    (newest / name).write_bytes(spoil((newest / name).read_bytes()))
    train(model, data, killed)
    said = capsys.readouterr().err
    assert f"Passing over the checkpoint {newest.name}" in said
    assert expected in said
    assert_same_model(killed, undisturbed)


def test_other_settings_or_other_data_are_not_resumed(model, data, killed, tmp_path, capsys):
    kept, other = checkpoints(killed), breaking.prepare_data(tmp_path / "other", seed=1)
    for source, changes in [(data, {"settings": {"epochs": 21}}), (data, {"seed": 1}), (other, {})]:
        with pytest.raises(RaytrainError, match="other settings or other data"):
            train(model, source, killed, **changes)
    assert checkpoints(killed) == kept
    train(model, other, killed, overwrite=True)
    assert "Resuming" not in capsys.readouterr().err


@pytest.fixture
def disk(tmp_path):
    with breaking.small_disk(tmp_path / "disk") as leave:
        yield tmp_path / "disk", leave


def test_a_full_disk_spoils_no_checkpoint(model, data, remains, undisturbed, disk):
    path, leave = disk
    shutil.copytree(remains, path / "run.partial")
    run = path / "run"
    shutil.rmtree(
        list(checkpoints(run))[-1].path
    )  # The half-written one, whose space would come free.
    earlier = {file: file.read_bytes() for folder in complete(run) for file in folder.files()}
    leave(20_000)
    with pytest.raises(RaytrainError, match=r"cannot write .*epoch-.*No space left"):
        train(model, data, run)
    assert {file: file.read_bytes() for file in earlier} == earlier
    leave(64 << 20)
    train(model, data, run)
    assert_same_model(run, undisturbed)


def test_prepare_on_a_full_disk_leaves_nothing(disk):
    path, leave = disk
    leave(100_000)
    with pytest.raises(RaytrainError, match="No space left"):
        breaking.prepare_data(path / "data")
    assert not list(path.iterdir())


@pytest.fixture(scope="module")
def bucket():
    with breaking.moto_bucket("failures") as place:
        yield place


@pytest.fixture(params=["disk", "s3"])
def out(request, tmp_path):
    return (
        request.getfixturevalue("bucket") / tmp_path.name
        if request.param == "s3"
        else StoragePath.of(tmp_path)
    ) / "run"


def fill(draft, content):
    (draft.result / "weights" / "file").write_bytes(content)
    write_manifest(draft.result, "run", {})


def names(folder):
    return sorted(str(file).removeprefix(f"{folder}/") for file in folder.files())


def test_one_writer_at_a_time(out):
    with atomic_output(out, "run", overwrite=False, job="a") as draft:
        fill(draft, b"first")
        with pytest.raises(RaytrainError, match="another raytrain command is writing"):
            atomic_output(out, "run", overwrite=True, job="a").__enter__()
    assert (out / "weights" / "file").read_bytes() == b"first"
    assert names(out.parent) == ["run/manifest.json", "run/weights/file"]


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


def test_a_stalled_writer_loses_its_lease_and_publishes_nothing(bucket, monkeypatch):
    out = bucket / "stalled"
    with monkeypatch.context() as patch:
        patch.setattr(locks, "RENEWAL_SECONDS", 10_000)
        stalled = atomic_output(out, "run", overwrite=True, job="a")
        draft = stalled.__enter__()
        (draft.work / "checkpoint").write_bytes(b"")
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1)
    with atomic_output(out, "run", overwrite=False, job="a") as successor:
        assert names(successor.work) == ["checkpoint"]
        fill(successor, b"successor")
    fill(draft, b"stalled")
    with pytest.raises(RaytrainError, match="has taken over"):
        stalled.__exit__(None, None, None)
    assert (out / "weights" / "file").read_bytes() == b"successor"


def test_a_publication_that_was_cut_off_is_neither_read_nor_in_the_way(bucket, monkeypatch):
    out = bucket / "cut" / "run"

    def cut_off(source, target, last):
        (target / "stray").write_bytes(b"")
        raise OSError("the connection was lost")

    with monkeypatch.context() as patch:
        patch.setattr(StoragePath, "copy_to", cut_off)
        with (
            pytest.raises(RaytrainError, match="connection was lost"),
            atomic_output(out, "run", overwrite=False) as draft,
        ):
            fill(draft, b"cut off")
    with pytest.raises(RaytrainError, match="is not finished"):
        read_manifest(out, "run")
    with pytest.raises(KeyboardInterrupt), atomic_output(out, "run", overwrite=False):
        raise KeyboardInterrupt
    with atomic_output(out, "run", overwrite=False) as draft:
        fill(draft, b"whole")
    assert kind_of(out) == "run"
    assert names(out.parent) == ["run/manifest.json", "run/weights/file"]


def test_a_missing_bucket_is_one_message(bucket):
    with pytest.raises(RaytrainError, match="cannot make s3://absent/run"):
        atomic_output(StoragePath.of("s3://absent/run"), "run", overwrite=False).__enter__()
