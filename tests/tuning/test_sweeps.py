import json
import os
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
import yaml
from tensorboardX.proto.event_pb2 import Event

import raytrain
from raytrain import RaytrainError, synthetic
from raytrain.models import MODELS
from raytrain.io.paths import StoragePath
from raytrain.tuning.ledger import Ledger, Record
from raytrain.tuning.points import count_trials, trials
from raytrain.tuning.spec import BUILT_IN, read_spec
from tests.support import WORLD


def test_every_built_in_sweep_is_valid_and_every_model_has_one():
    specs = {file.stem: read_spec(file.stem) for file in BUILT_IN.glob("*.yaml")}
    assert {f"best_{name.replace('-', '_')}" for name in MODELS} <= set(specs)
    assert count_trials(specs["aae_rs_grid"], 1) == 3125
    assert (
        count_trials(specs["aae_rs_sensitivity"], 1) == 21
    )  # The paper's own point is in all five rows.


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"spaec": {}}, "did you mean 'space'"),
        ({"space": {"rnak": [2]}}, "did you mean 'rank'"),
        ({"space": {"rank": [2, 0]}}, "rank=0"),
        ({"space": {"rank": []}}, "rank"),
        ({"space": {"rank": {"low": 1, "high": 5}}}, "needs `search: random`"),
        ({"search": "random", "space": {"rank": {"low": 1, "high": 4}}}, "add `whole: true`"),
        ({"search": "optuna", "space": {"penalty": {"low": 0, "high": 1, "log": True}}}, "low > 0"),
        (
            {
                "models": ["rb-jtf"],
                "search": "random",
                "space": {"solver": ["block", "cg"], "bayesian": [False, True]},
            },
            "needs bayesian=false",
        ),
        (
            {"search": "random", "space": {"rank": {"low": 1.5, "high": 4, "whole": True}}},
            "whole ends",
        ),
        ({"scheduler": "hyperband"}, "write asha"),
        ({"prepare": {"train_share": [7]}}, "train_share=7"),
        ({"prepare": {"train_share": 0.5}}, "made from a table"),
        ({"resources": {"cpus": 10**4}}, "room for 0"),
        ({"models": ["mf", "mf"]}, "its own `label`"),
        ({"models": ["emcdr"]}, "second domain"),
        (
            {"space": {key: [*range(1, 100)] for key in ("rank", "penalty", "epochs")}},
            "the limit is",
        ),
    ],
)
def test_a_mistake_is_refused_before_any_trial(config, message, films, tmp_path):
    with pytest.raises(RaytrainError, match=message):
        raytrain.tune({"models": ["mf"]} | config, films, tmp_path / "sweep")
    assert not list(tmp_path.iterdir())


def test_optuna_learns_and_a_resumed_search_repeats_nothing(tmp_path):
    space = {"penalty": {"low": "1e-2", "high": 100, "log": True}, "bias_penalty": ["1e-1", 3]}
    spec = read_spec(
        {"models": ["mf"], "search": "optuna", "trials": 40, "space": space, "seeds": [0, 1]}
    )
    seen = []
    for stop in (31, None):
        ledger = Ledger(StoragePath.of(tmp_path))
        for config in trials(spec, [""], ledger):
            seen.append(config["settings"]["penalty"])
            del config["save"]
            ledger.add(Record(**config, status="finished", curve=[abs(seen[-1] - 7)]))
            if len(seen) == stop:
                break
    assert len(seen) == len(ledger) == 80 and len(set(seen)) == 40
    assert ledger.winners()["mf", ""][1].settings["penalty"] == pytest.approx(7, abs=1.5)


def test_models_may_share_the_name_of_a_setting(tmp_path):
    ledger = Ledger(StoragePath.of(tmp_path))
    for model, pull in (("aae-rs", "sum"), ("rb-jtf", 10.0)):
        ledger.add(Record(model, model, model, "", 0, 0, {"pull": pull}, "finished", curve=[1.0]))
    assert ledger.table()["pull"].to_pylist() == ["sum", "10.0"]


def test_variants_are_not_prepared_from_changed_files(tmp_path):
    rows = synthetic.reviews(300).to_pandas()
    rows.to_csv(tmp_path / "rows.csv")
    raytrain.prepare(tmp_path / "rows.csv", tmp_path / "data")
    rows.assign(rating=6 - rows.rating).to_csv(tmp_path / "rows.csv")
    with pytest.raises(RaytrainError, match="have changed"):
        raytrain.tune(
            {"models": ["mf"], "prepare": {"train_share": 0.5}},
            tmp_path / "data",
            tmp_path / "sweep",
        )


def test_a_killed_sweep_resumes_without_repeating_trials(films, command, tmp_path):
    config = {"models": ["aae-rs"], "settings": {"epochs": 5}, "space": {"hidden": [*range(2, 22)]}}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    line, done = ["tune", "c.yaml", str(films), "--out", "sweep"], tmp_path / "sweep.partial"
    first = subprocess.Popen(
        [sys.executable, "-m", "raytrain", *line], cwd=tmp_path, start_new_session=True
    )
    while len(list(done.glob("work*/trials/*"))) < 4:
        assert first.poll() is None
        time.sleep(0.02)
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    before = {
        record.trial: record.seconds
        for record in Ledger(StoragePath.of(next(done.glob("work*/trials")))).values()
    }
    assert f"{len(before)} are done already" in command(*line).stderr
    after = pd.read_parquet(tmp_path / "sweep" / "trials.parquet").set_index("trial")
    assert sorted(after.hidden) == config["space"]["hidden"]
    assert after.seconds[list(before)].to_dict() == before


def test_losers_are_stopped_failures_recorded_and_the_best_is_a_run(films, ray_cluster, tmp_path):
    space = {"learning_rate": [0.02, 0.01, 1e30, *(10.0**-k for k in range(5, 13))]}
    settings = {"epochs": 12, "patience": None, "table_rate": None}
    config = {
        "models": ["aae-rs"],
        "settings": settings,
        "space": space,
        "scheduler": {"grace": 4, "reduction": 2},
    }
    done = raytrain.tune(config | {"concurrency": 1}, films, tmp_path / "sweep")
    found = pd.read_parquet(tmp_path / "sweep" / "trials.parquet")
    assert found.learning_rate.tolist() == space["learning_rate"]
    assert found.status[0] == "finished" and found.epochs_run[0] == 12
    assert found.status[2] == "diverged" and "diverged in epoch" in found.error[2]
    stopped = found[
        found.status == "stopped"
    ]  # ASHA spares the losers that happen to run before any good trial.
    assert (
        set(stopped.epochs_run) <= {4, 8}
        and len(stopped) >= 3
        and stopped.learning_rate.max() <= 1e-5
    )
    best = raytrain.load(done.best)
    assert best.config.learning_rate == found.learning_rate[found.valid_rmse.idxmin()]
    assert best.manifest["valid_rmse"] == pytest.approx(found.valid_rmse.min())
    assert [file.parts[-3] for file in (tmp_path / "sweep").rglob("shared.safetensors")] == ["best"]
    events = next((tmp_path / "sweep" / "tensorboard").glob(f"*{found.trial[0]}/*")).read_bytes()
    assert scalars(events) == pytest.approx(list(found.curve[0]))


def scalars(records):
    """Of a TensorBoard file: each record is a length, a checksum, an event and a checksum."""
    values = []
    while records:
        length = int.from_bytes(records[:8], "little")
        values += [
            value.simple_value
            for value in Event.FromString(records[12 : 12 + length]).summary.value
        ]
        records = records[16 + length :]
    return values


@pytest.fixture(scope="module")
def from_a_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("file")
    return raytrain.prepare(
        synthetic.write(folder / "films.jsonl", 4000, WORLD), folder / "data", buckets=2
    )


def test_finalists_are_kept_for_each_model_variant_and_seed(from_a_file, ray_cluster, tmp_path):
    from ray import tune

    class Listener(tune.Callback):
        def on_trial_complete(self, iteration, trials, trial, **info):
            heard.append(trial.last_result["best_rmse"])

    heard, models = [], [{"model": "mf", "space": {"rank": [1, 4]}}, "bias"]
    config = {
        "models": models,
        "prepare": {"train_share": [0.4, 0.8]},
        "seeds": [0, 1],
        "keep": "finalists",
    }
    done = raytrain.tune(config, from_a_file, tmp_path / "sweep", callbacks=[Listener()])
    assert (
        sorted(heard) == sorted(pd.read_parquet(tmp_path / "sweep" / "trials.parquet").valid_rmse)
        and len(heard) == 12
    )
    runs = [
        [raytrain.evaluate(tmp_path / "sweep" / run, ranking_users=0) for run in w["runs"]]
        for w in done.winners
    ]
    assert [[run.model for run in seeds] for seeds in runs] == [["mf", "mf"], ["bias", "bias"]] * 2
    assert runs[0][0].n == pytest.approx(3 * runs[2][0].n, rel=0.01)
    assert raytrain.evaluate(done.best, ranking_users=0).rmse == runs[2][0].rmse
    raytrain.report(done, tmp_path / "page.html")
    assert f"{runs[3][0].rmse:.4f} [" in (tmp_path / "page.html").read_text()


def test_trials_on_several_workers_are_stopped_and_free_them(films, ray_cluster, tmp_path):
    models = [
        {
            "model": "mf",
            "settings": {"patience": None, "bayesian": False},
            "space": {"penalty": [4, 1e6]},
        }
    ]
    config = {
        "models": models,
        "settings": {"epochs": 400},
        "scheduler": {"grace": 3, "reduction": 2},
        "concurrency": 1,
    }
    done = raytrain.tune(config | {"resources": {"workers": 2}}, films, tmp_path / "sweep")
    found = pd.read_parquet(tmp_path / "sweep" / "trials.parquet")
    assert (
        found.status.tolist() == ["finished", "stopped"]
        and found.epochs_run[1] < found.epochs_run[0] == 400
    )
    assert json.loads((tmp_path / "sweep" / "best" / "manifest.json").read_text())["workers"] == 2
    assert done.winners[0]["settings"] == {"penalty": 4}


def test_mlflow_gets_each_trial_or_a_plain_refusal(films, ray_cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow, address = pytest.importorskip("mlflow"), f"sqlite:///{tmp_path}/mlflow.db"
    monkeypatch.chdir(tmp_path)
    config = {"models": ["mf"], "space": {"rank": [1, 2]}}
    with pytest.raises(RaytrainError, match=r"cannot log to mlflow.*tracking_url"):
        raytrain.tune(
            config | {"loggers": {"mlflow": {"tracking_url": address}}}, films, tmp_path / "typo"
        )
    raytrain.tune(
        config | {"loggers": {"mlflow": {"tracking_uri": address}}}, films, tmp_path / "ranks"
    )
    logged, trials = (
        mlflow.search_runs(experiment_names=["ranks"]),
        pd.read_parquet(tmp_path / "ranks/trials.parquet"),
    )
    assert sorted(logged["metrics.best_rmse"]) == pytest.approx(sorted(trials.valid_rmse), rel=1e-4)
