"""A damaged file is named by whatever reads it, and changes nothing for whatever doesn't."""

import shutil
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

import raytrain
from raytrain import RaytrainError
from raytrain.text import Lexicon


def zero_a_block(file):
    content = bytearray(file.read_bytes())
    start = next(at for at in range(len(content) // 2, len(content)) if content[at])
    content[start : start + 16] = bytes(len(content[start : start + 16]))
    file.write_bytes(content)


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def empty(file):
    file.write_bytes(b"")


DAMAGE = [zero_a_block, truncate, empty, Path.unlink]
each_damage = pytest.mark.parametrize("damage", DAMAGE, ids=lambda damage: damage.__name__)


def files_of(folder, pattern="**/*"):
    files = (file for file in folder.glob(pattern) if file.is_file())
    return {file.relative_to(folder).as_posix() for file in files}


def unnoticed(folder, names, damage, commands):
    """Damage one file at a time. Returns the names of those that no command stopped at."""
    expected = [command() for command in commands]
    noticed = set()
    for name in sorted(names):
        file = folder / name
        content = file.read_bytes()
        damage(file)
        for command, sound in zip(commands, expected, strict=True):
            try:
                assert command() == sound, name
            except RaytrainError as error:
                assert f"{file} is " in str(error) or (
                    f"{file.parent} has no readable {file.name}" in str(error)
                )
                noticed.add(name)
        file.write_bytes(content)
    return names - noticed


def page_about(folder, tmp_path):
    return Path(raytrain.report(folder, tmp_path / "page.html")).read_text()


@pytest.mark.slow
@each_damage
def test_data(sample, damage, tmp_path):
    data = shutil.copytree(sample(2) / "data", tmp_path / "data")
    outs = (tmp_path / str(number) for number in count())

    def train(**options):
        run = raytrain.train("bias", data, next(outs), settings={"epochs": 1}, **options)
        files = dict(raytrain.load(run).manifest["files"])
        return {name: files[name] for name in files if not name.startswith(("history", "tensorb"))}

    commands = [train, lambda: train(all_rows=True), lambda: Lexicon.load(data / "lexicon")]
    assert unnoticed(data, files_of(data), damage, commands) == set()


@pytest.mark.slow
@each_damage
def test_a_run(sample, damage, tmp_path):
    source = next((sample(2) / "sweep" / "runs").glob("*-rb-jtf_seed=0"))
    run = shutil.copytree(source, tmp_path / "run")
    rows = pd.read_parquet(sample(2) / "data" / "reviews")
    rows = rows.query("split == 'train' and domain == 'target'")[["user", "item", "rating"]].head(9)
    commands = [
        lambda: str(raytrain.evaluate(run)),
        lambda: raytrain.predict(run, rows).to_csv(),
        lambda: raytrain.recommend(run, all=True).to_csv(),
        lambda: raytrain.recommend(run, reviews=rows).to_csv(),
        lambda: raytrain.explain(run, rows.user.iloc[0], rows.item.iloc[0]),
        lambda: page_about(run, tmp_path),
    ]
    assert unnoticed(run, files_of(run), damage, commands) == files_of(run, "tensorboard/*")


@pytest.mark.slow
@each_damage
def test_a_sweep(sample, damage, tmp_path):
    sweep = shutil.copytree(sample(2) / "sweep", tmp_path / "sweep")
    read = files_of(sweep, "*") | {"best/manifest.json"}
    for pattern in ("manifest.json", "items.parquet", "*/bucket-00001.*", "weights/shared.*"):
        read |= files_of(sweep, f"runs/0-*/{pattern}")
    assert unnoticed(sweep, read, damage, [lambda: page_about(sweep, tmp_path)]) == set()


@pytest.mark.parametrize("damage", DAMAGE[1:], ids=lambda damage: damage.__name__)
@pytest.mark.parametrize("name", ["shards/bucket-00001.arrow", "items.parquet"])
def test_data_without_checksums(sample, name, damage, tmp_path):
    data = shutil.copytree(sample(1) / "data", tmp_path / "data")
    damage(data / name)
    with pytest.raises(RaytrainError, match=f"{name} is (damaged|missing)"):
        raytrain.train("bias", data, tmp_path / "run")


def test_a_zeroed_block_in_a_shard_stops_training(sample, tmp_path):
    data = shutil.copytree(sample(2) / "data", tmp_path / "data")
    zero_a_block(data / "shards" / "bucket-00001.arrow")
    with pytest.raises(RaytrainError, match=r"bucket-00001\.arrow is damaged"):
        raytrain.train("bias", data, tmp_path / "run")
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.parametrize("content", ["[]", "{}", '{"raytrain": "run"}', '{"raytrain": []}'])
def test_a_manifest_that_is_other_json(content, tmp_path):
    (tmp_path / "manifest.json").write_text(content)
    with pytest.raises(RaytrainError, match=r"no readable manifest\.json"):
        raytrain.load(tmp_path)
