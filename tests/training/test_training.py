"""`raytrain.train` with one worker, in this process."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import raytrain
from raytrain import DivergedError, RaytrainError
from raytrain.data.dataset import PreparedData
from raytrain.distributed.resources import Node
from raytrain.io.paths import StoragePath
from raytrain.training.memory import MemoryEstimate
from raytrain.training.session import Session
from tests.breaking import unpack_format_1
from tests.support import reviews, rows_of


def test_training_stops_when_validation_stops_improving(films, tmp_path):
    settings = {"bayesian": False, "penalty": 0.1, "patience": 3}
    done = raytrain.train("mf", films, tmp_path / "run", settings=settings)
    errors = pd.read_parquet(tmp_path / "run" / "history.parquet").valid_rmse
    assert len(errors) == done.best_epoch + 3 < 40
    assert errors.idxmin() + 1 == done.best_epoch
    assert done.metrics == {"valid_rmse": errors.min()}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["aae-rs", "rb-jtf", "bias"])
def test_the_finished_model_uses_the_validation_rows(model, tmp_path):
    rows = reviews("films").to_pandas()
    rows["part"] = np.where(rows.index % 10, "train", "valid")
    items = rows.item.unique()
    late = pd.DataFrame({"user": "late", "item": items[:30], "rating": 1.0, "part": "valid"})
    data = raytrain.prepare(pd.concat([rows, late]), tmp_path / "data", split="column:part")
    run = raytrain.train(model, data, tmp_path / "run")
    pairs = pd.DataFrame({"user": ["late", "nobody"], "item": items[40]})
    known, unknown = raytrain.predict(run, pairs).prediction
    assert known < unknown - 1


def test_divergence_is_a_named_error_and_leaves_nothing(films, tmp_path):
    with pytest.raises(DivergedError, match=r"diverged in epoch \d+"):
        raytrain.train("aae-rs", films, tmp_path / "run", preset="paper", settings={"lambda5": 1e6})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("aae", {}, "did you mean 'aae-rs'"),
        ("mf", {"preset": "paper"}, "no preset 'paper'"),
        ("aae-rs", {"settings": {"lamda1": 1}}, "no setting 'lamda1' .did you mean 'lambda1'"),
        ("aae-rs", {"settings": {"epochs": 0}}, "epochs=0"),
        ("aae-rs", {"settings": {"lambda1": "nan"}}, "finite"),
        ("rb-jtf", {"settings": {"solver": "cg"}}, "needs bayesian=false"),
        ("mf", {"settings": {"rank": 10**6}}, "rank=1000000"),
        ("emcdr", {}, "needs a second domain"),
        ("mf", {"workers": 7}, "6 buckets"),
        ("mf", {"workers": 0}, "at least 1"),
        ("mf", {"cpus_per_worker": 10**4}, "room for 0"),
        ("mf", {"config": "absent.yaml"}, "does not exist"),
    ],
)
def test_a_mistake_is_named_at_once(model, arguments, message, films, tmp_path):
    with pytest.raises(RaytrainError, match=message):
        raytrain.train(model, films, tmp_path / "run", **arguments)
    assert not list(tmp_path.iterdir())


def test_settings_override_the_config_file_which_overrides_the_preset(films, tmp_path):
    (tmp_path / "c.yaml").write_text("epochs: 2\nlambda2: 1e-3\nhidden: 5\nside_rows: none\n")
    run = raytrain.train(
        "aae-rs",
        films,
        tmp_path / "run",
        preset="paper",
        config=tmp_path / "c.yaml",
        settings={"hidden": 4},
    )
    config = raytrain.load(run).config
    assert (config.epochs, config.lambda2, config.hidden, config.lambda3) == (2, 0.001, 4, 30)


def test_a_model_s_printed_defaults_are_a_config_file(films, tmp_path, command):
    (tmp_path / "c.yaml").write_text(command("defaults", "rb-jtf", "--preset", "paper").stdout)
    run = raytrain.train(
        "rb-jtf", films, tmp_path / "run", config=tmp_path / "c.yaml", settings={"epochs": 1}
    )
    expected = raytrain.defaults("rb-jtf", preset="paper") | {"epochs": 1}
    assert raytrain.load(run).manifest["config"] == expected
    assert raytrain.load(run).config.solver == "cg"


def test_a_folder_of_the_wrong_kind_is_named(films, trained, tmp_path):
    with pytest.raises(RaytrainError, match="`data` must be a path, not DataFrame"):
        raytrain.train("mf", rows_of(films), tmp_path / "run")
    with pytest.raises(RaytrainError, match=r"`raytrain\.prepare`; this needs files of reviews"):
        raytrain.inspect(films)
    with pytest.raises(RaytrainError, match="is a folder, not a YAML file"):
        raytrain.tune(films, "best_mf", tmp_path / "sweep")
    run = trained("bias", films)
    assert raytrain.evaluate(raytrain.load(run)).rmse == raytrain.evaluate(run).rmse


def test_nothing_is_overwritten_unless_asked(films, tmp_path):
    raytrain.train("bias", films, tmp_path / "run")
    with pytest.raises(RaytrainError, match="already exists"):
        raytrain.train("mf", films, tmp_path / "run")
    with pytest.raises(RaytrainError, match=r"was not made by `raytrain\.train`"):
        raytrain.train("mf", films, tmp_path, overwrite=True)
    replaced = raytrain.train("mf", films, tmp_path / "run", overwrite=True)
    assert raytrain.load(replaced).manifest["model"] == "mf"


@pytest.mark.parametrize("release", ["this", "format 1"])
def test_overwriting_removes_the_old_run_and_nothing_else(release, films, trained, tmp_path):
    if release == "this":
        run = Path(shutil.copytree(trained("bias", films), tmp_path / "run"))
    else:
        run = unpack_format_1(tmp_path) / "sweep" / "best"
    raytrain.recommend(run, all=True, top=1, out=run / "lists.csv")
    (run / "notes.txt").write_text("mine")
    (run / "weights" / "older.safetensors").write_text("mine too")
    foreign = ["lists.csv", "notes.txt", "weights/older.safetensors"]
    before = [(run / name).read_bytes() for name in foreign]

    one_bucket = raytrain.prepare(reviews("films", 500), tmp_path / "small", buckets=1)
    raytrain.train("bias", one_bucket, run, overwrite=True)
    assert [(run / name).read_bytes() for name in foreign] == before
    own = raytrain.load(run).manifest["files"]
    assert not set(own) & set(foreign)
    assert set(StoragePath.of(run).file_names()) == {"manifest.json", *own, *foreign}


@pytest.mark.slow
def test_all_rows_learns_from_the_test_rows_and_has_no_test_error(tmp_path):
    rows = reviews("films", 2000).to_pandas().assign(part="train").query("rating > 1")
    users = [*rows.user.unique()[:40], "fresh"]
    held = pd.DataFrame({"user": users, "item": "flop", "rating": 1.0, "part": "test"})
    data = raytrain.prepare(pd.concat([rows, held]), tmp_path / "data", split="column:part")

    usual = raytrain.train("rb-jtf", data, tmp_path / "usual")
    without = raytrain.load(usual).predict(held)
    assert not without.item_known.any()
    assert without.prediction.mean() > 3

    everything = raytrain.train("rb-jtf", data, tmp_path / "everything", all_rows=True)
    with_them = raytrain.load(everything).predict(held)
    assert with_them.item_known.all()
    assert with_them.user_known.all()
    assert with_them.prediction.mean() < 1.7
    with pytest.raises(RaytrainError, match="no test error"):
        raytrain.evaluate(everything)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"reviews": 10**11}, r"It needs \d+ worker\(s\) with"),
        ({"n_items": 10**10}, "More workers won't help"),
    ],
)
def test_a_run_that_cannot_fit_is_told_so_before_it_starts(counts, message, films, tmp_path):
    manifest = json.loads(Path(f"{films}/manifest.json").read_text())
    (manifest if "n_items" in counts else manifest["buckets"][0]).update(counts)
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(RaytrainError, match=message):
        raytrain.train("aae-rs", tmp_path, tmp_path / "run", gpus_per_worker=0)
    assert len(list(tmp_path.iterdir())) == 1


def test_the_advised_number_of_workers_is_the_fewest_that_fit():
    estimate = MemoryEstimate(replicated=3e9, sharded=100e9)
    machine = Node(cpus=8, gpus=0, memory=16e9, count=20)
    assert estimate.fewest_workers(machine.memory) == 8
    estimate.require(8, [machine])
    with pytest.raises(RaytrainError, match=r"It needs 8 worker\(s\) with 16.0 GB each"):
        estimate.require(7, [machine])


@pytest.mark.parametrize("moment", ["before it is read", "during training"])
@pytest.mark.parametrize("release", ["this", "format 1"])
def test_a_run_uses_one_version_of_its_data_or_stops(release, moment, tmp_path, monkeypatch):
    if release == "this":
        data = raytrain.prepare(reviews("films", 2000), tmp_path / "data", buckets=2).path
    else:
        data = unpack_format_1(tmp_path) / "data"
    undisturbed = raytrain.evaluate(raytrain.train("bias", data, tmp_path / "undisturbed"))
    owner, name = (
        (PreparedData, "read_shard") if moment == "before it is read" else (Session, "finish")
    )
    original = getattr(owner, name)

    def after_preparing_again(*arguments):
        raytrain.prepare(reviews("films", 2000), data, buckets=2, seed=1, overwrite=True)
        return original(*arguments)

    monkeypatch.setattr(owner, name, after_preparing_again)
    if moment == "before it is read":
        with pytest.raises(RaytrainError, match="was replaced or removed while it was in use"):
            raytrain.train("bias", data, tmp_path / "run")
    else:
        run = raytrain.train("bias", data, tmp_path / "run")
        assert raytrain.evaluate(run).rmse == undisturbed.rmse
