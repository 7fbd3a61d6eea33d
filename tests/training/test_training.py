import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import raytrain
from raytrain import DivergedError, RaytrainError
from raytrain.training.memory import Need
from raytrain.distributed.resources import Node, Plan, plan
from tests.support import reviews, rows_of


def test_training_stops_when_validation_stops_improving(films, tmp_path):
    done = raytrain.train(
        "mf", films, tmp_path / "run", settings={"bayesian": False, "penalty": 0.1, "patience": 3}
    )
    errors = pd.read_parquet(tmp_path / "run" / "history.parquet").valid_rmse
    assert len(errors) == done.best_epoch + 3 < 40
    assert errors.idxmin() + 1 == done.best_epoch and errors.min() == done.valid_rmse


@pytest.mark.parametrize("model", ["aae-rs", "rb-jtf", "bias"])
def test_the_finished_model_uses_the_validation_rows(model, tmp_path):
    rows = (
        reviews("films").to_pandas().assign(part=lambda r: np.where(r.index % 10, "train", "valid"))
    )
    late = pd.DataFrame(
        {"user": "late", "item": rows.item.unique()[:30], "rating": 1.0, "part": "valid"}
    )
    data = raytrain.prepare(pd.concat([rows, late]), tmp_path / "data", split="column:part")
    pairs = pd.DataFrame({"user": ["late", "nobody"], "item": rows.item.unique()[40]})
    known, unknown = raytrain.predict(
        raytrain.train(model, data, tmp_path / "run"), pairs
    ).prediction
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
    assert raytrain.load(run).manifest["config"] == raytrain.defaults("rb-jtf", preset="paper") | {
        "epochs": 1
    }
    assert raytrain.load(run).config.solver == "cg"


def test_a_folder_of_the_wrong_kind_is_named(films, trained, tmp_path):
    with pytest.raises(RaytrainError, match="a path is needed here, not a DataFrame"):
        raytrain.train("mf", rows_of(films), tmp_path / "run")
    with pytest.raises(
        RaytrainError, match="made by `raytrain prepare`; this needs files of reviews"
    ):
        raytrain.inspect(films)
    with pytest.raises(RaytrainError, match="is a folder, not a YAML file"):
        raytrain.tune(films, "best_mf", tmp_path / "sweep")
    run = trained("bias", films)
    assert raytrain.evaluate(raytrain.load(run)).rmse == raytrain.evaluate(run).rmse


def test_nothing_is_overwritten_unless_asked(films, tmp_path):
    raytrain.train("bias", films, tmp_path / "run")
    with pytest.raises(RaytrainError, match="already exists"):
        raytrain.train("mf", films, tmp_path / "run")
    with pytest.raises(RaytrainError, match="was not made by `raytrain train`"):
        raytrain.train("mf", films, tmp_path, overwrite=True)
    assert (
        raytrain.load(raytrain.train("mf", films, tmp_path / "run", overwrite=True)).manifest[
            "model"
        ]
        == "mf"
    )


def test_all_rows_learns_from_the_test_rows_and_has_no_test_error(tmp_path):
    rows = reviews("films", 2000).to_pandas().assign(part="train").query("rating > 1")
    held = pd.DataFrame(
        {"user": [*rows.user.unique()[:40], "fresh"], "item": "flop", "rating": 1.0, "part": "test"}
    )
    data = raytrain.prepare(pd.concat([rows, held]), tmp_path / "data", split="column:part")
    usual, everything = (
        raytrain.train("rb-jtf", data, tmp_path / str(flag), all_rows=flag)
        for flag in (False, True)
    )
    without, with_them = (raytrain.load(run).predict(held) for run in (usual, everything))
    assert not without.item_known.any() and without.prediction.mean() > 3
    assert (
        with_them.item_known.all()
        and with_them.user_known.all()
        and with_them.prediction.mean() < 1.7
    )
    with pytest.raises(RaytrainError, match="no test error"):
        raytrain.evaluate(everything)


def test_workers_share_out_cores_and_take_gpus_when_there_are_any():
    cpus, gpus = Node(cpus=8, gpus=0, memory=0, count=2), Node(cpus=48, gpus=4, memory=0)
    assert plan([cpus], 3, None, None) == Plan(3, 4, 0)
    assert plan([cpus, gpus], 4, None, None) == Plan(4, 4, 1)
    assert plan([gpus], 1, 0.25, 1).copies([gpus]) == 16
    for nodes, workers, asked, message in [
        ([cpus], 1, 1, "there are 0"),
        ([gpus], 5, None, "there are 4"),
        ([cpus], 17, None, "room for 16"),
    ]:
        with pytest.raises(RaytrainError, match=message):
            plan(nodes, workers, asked, None)


@pytest.fixture(scope="module")
def alone(both, trained):
    return {model: trained(model, both) for model in ("aae-rs", "rb-jtf")}


@pytest.mark.parametrize(
    ("model", "workers"),
    [("aae-rs", 1), ("aae-rs", 2), ("aae-rs", 3), ("rb-jtf", 2), ("rb-jtf", 3)],
)
def test_ray_train_s_workers_predict_the_same_and_drop_no_row(
    model, workers, alone, both, ray_cluster, tmp_path, monkeypatch
):
    if workers == 3:  # These sum with gloo, as on several machines.
        monkeypatch.setattr("raytrain.distributed.shared_memory.SHARED_MEMORY", tmp_path / "absent")
    done = raytrain.train(model, both, tmp_path / "run", workers=workers)
    pairs, fitted = rows_of(both, "test"), raytrain.load(done)
    assert done.workers == workers
    assert fitted.weights["counts/item_reviews"].sum() == (rows_of(both).split != "test").sum()
    assert (
        fitted.predict(pairs).prediction - raytrain.predict(alone[model], pairs).prediction
    ).abs().max() < 1e-3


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
    need, machine = Need(replicated=3e9, sharded=100e9), Node(cpus=8, gpus=0, memory=16e9, count=20)
    assert need.workers(machine.memory) == 8
    need.require(8, [machine])
    with pytest.raises(RaytrainError, match=r"It needs 8 worker\(s\) with 16.0 GB each"):
        need.require(7, [machine])
