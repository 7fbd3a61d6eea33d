"""`overwrite` removes only what raytrain made."""

import secrets
import shutil
from itertools import count

import pytest

import raytrain
from raytrain import RaytrainError
from raytrain.io import atomic
from raytrain.io.manifest import StoredFolder, kind_of, write_manifest
from raytrain.io.paths import StoragePath
from tests.breaking import moto_bucket
from tests.support import reviews

ROWS = reviews("films", 300).to_pandas()


@pytest.fixture(scope="module")
def bucket():
    with moto_bucket("overwrite-test") as path:
        yield path


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def home(request, tmp_path):
    if request.param == "disk":
        return StoragePath.of(tmp_path)
    return request.getfixturevalue("bucket") / secrets.token_hex(4)


def contents(folder):
    return {name: (folder / name).read_bytes() for name in folder.file_names()}


def foreign(folder, kind):
    """The files that the folder's manifest doesn't list. All that it lists must be sound."""
    stored = StoredFolder.open(folder, kind)
    own = {name: stored.read(name, bytes) for name in stored.manifest["files"]}
    return {
        name: content
        for name, content in contents(folder).items()
        if name not in own and name != "manifest.json"
    }


def test_notes_a_run_and_results_survive(home):
    data = raytrain.prepare(ROWS, home / "data", buckets=3).path
    run = data / "run"
    raytrain.train("bias", data, run)
    (data / "notes.txt").write_bytes(b"mine")
    (data / "shards" / "notes.txt").write_bytes(b"mine too")
    raytrain.predict(run, ROWS, run / "predictions.csv")
    raytrain.report(run, run / "page.html")

    before = foreign(data, "data")
    raytrain.prepare(ROWS, data, buckets=2, overwrite=True)
    assert foreign(data, "data") == before
    assert not (data / "shards" / "bucket-00002.arrow").exists()

    before = foreign(run, "run")
    assert set(before) == {"predictions.csv", "page.html"}
    raytrain.train("bias", data, run, overwrite=True)
    assert foreign(run, "run") == before
    assert raytrain.load(run).manifest["buckets"] == 2


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize(
    ("name", "kind"), [("data", "data"), ("sweep/best", "run"), ("sweep", "sweep")]
)
def test_all_that_any_release_made_is_replaced(sample, number, name, kind, tmp_path):
    out = StoragePath.of(shutil.copytree(sample(number) / name, tmp_path / "out"))
    (out / "tensorboard" / "notes.txt").write_bytes(b"mine")
    publish(out, {"new": b"1"}, kind)
    assert out.file_names() == ["manifest.json", "new", "tensorboard/notes.txt"]


def publish(out, files, kind="data"):
    with atomic.atomic_output(out, kind, overwrite=True) as draft:
        for name, content in files.items():
            (draft.result / name).write_bytes(content)
        write_manifest(draft.result, kind, {}, {})


def test_a_file_in_the_way_is_not_replaced(home):
    out = home / "out"
    publish(out, {"a": b"1"})
    (out / "b").write_bytes(b"mine")
    before = contents(out)
    with pytest.raises(RaytrainError, match="b is in the way"):
        publish(out, {"a": b"2", "b": b"2"})
    assert contents(out) == before


@pytest.mark.parametrize("name", ["out/notes.txt", "out/manifest.json", "out.partial/notes.txt"])
def test_another_s_folder_is_refused(home, name):
    (home / name).write_bytes(b"{}")
    with pytest.raises(RaytrainError, match="choose another `out`"):
        publish(home / "out", {"a": b"1"})
    assert contents(home) == {name: b"{}"}


@pytest.mark.parametrize("cut_at", range(4))
def test_publishing_that_is_cut_off_loses_nothing_and_is_completed(home, cut_at, monkeypatch):
    out = home / "out"
    publish(out, {"a": b"1", "old/b": b"1"})
    (out / "old" / "notes.txt").write_bytes(b"mine")
    steps = count()

    def until_cut(step):
        def wrapped(*arguments):
            if next(steps) >= cut_at:
                raise KeyboardInterrupt
            step(*arguments)

        return wrapped

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(atomic, "_move", until_cut(atomic._move))
        patch.setattr(atomic, "_remove_from", until_cut(atomic._remove_from))
        publish(out, {"a": b"2", "c": b"2"})
    assert kind_of(out) is None
    with pytest.raises(RaytrainError, match="is not finished"):
        StoredFolder.open(out, "data")

    publish(out, {"d": b"3"})
    assert foreign(out, "data") == {"old/notes.txt": b"mine"}
    assert home.file_names() == ["out/d", "out/manifest.json", "out/old/notes.txt"]


def test_the_command_s_own_inputs_are_refused(home):
    data = raytrain.prepare(ROWS, home / "data", buckets=1).path
    (data / "aspects.txt").write_bytes(b"plot\n")
    (data / "more.csv").write_bytes(ROWS.to_csv().encode())
    before = contents(data)
    for inputs in (
        {"files": ROWS, "aspects": data / "aspects.txt"},
        {"files": f"{home}/*/*.csv"},
        {"files": f"{home}/d*/reviews/*.parquet"},
        {"files": ROWS, "test": f"{home}/*/*.csv"},
        {"files": ROWS, "auxiliary": f"{home}/*/*.csv"},
    ):
        with pytest.raises(RaytrainError, match="would destroy the input"):
            raytrain.prepare(**inputs, out=data, overwrite=True)
    assert contents(data) == before


@pytest.mark.parametrize("files", [".", "**/*.parquet"])
def test_results_in_the_input_s_folder_are_not_read_as_reviews(files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_parquet("films.parquet")
    first = raytrain.prepare(files, "data", buckets=1)
    raytrain.train("bias", "data", "run")
    shutil.copytree("data/reviews", "killed.partial/attempt-0/result/reviews")
    assert raytrain.prepare(files, "data", buckets=1, overwrite=True) == first
