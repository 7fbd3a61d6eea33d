"""Killed processes, full disks and damage, on one machine. tests/cluster has what takes several."""

import shutil
from pathlib import Path

import psutil
import pytest

import raytrain
from raytrain.errors import RaytrainError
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

pytestmark = pytest.mark.slow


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
    """What a command leaves when it is killed inside a checkpoint. Until then it holds the lock."""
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
        raytrain.load(killed)
    expected = resuming(killed)
    train(model, data, killed)
    assert expected in capsys.readouterr().err
    assert_same_model(killed, undisturbed)


def test_two_workers_resume_one_workers_run_and_outlive_a_kill(model, data, killed, undisturbed):
    first = complete(killed)[-1]
    expected = [resuming(killed)]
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
    "flipped bit": ("bucket-00003.safetensors", breaking.flip_last_bit),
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
    newest = complete(killed)[-1]
    expected = resuming(killed, back=2)
    name, spoil = DAMAGES[damage]
    (newest / name).write_bytes(spoil((newest / name).read_bytes()))
    train(model, data, killed)
    said = capsys.readouterr().err
    assert f"Passing over the checkpoint {newest.name}" in said
    assert expected in said
    assert_same_model(killed, undisturbed)


def test_other_settings_or_other_data_are_not_resumed(model, data, killed, tmp_path, capsys):
    kept = checkpoints(killed)
    other = breaking.prepare_data(tmp_path / "other", seed=1)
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
    half_written = list(checkpoints(run))[-1]
    half_written.remove()  # Its space would come free.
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
