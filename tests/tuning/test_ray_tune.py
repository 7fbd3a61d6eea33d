"""Sweeps that run their trials on Ray Tune."""

import json

import pandas as pd
import pytest
import ray
from ray import tune
from ray.tune.schedulers import HyperBandScheduler, PopulationBasedTraining
from ray.tune.search.optuna import OptunaSearch
from tensorboardX.proto.event_pb2 import Event

import raytrain
from raytrain import RaytrainError, synthetic
from raytrain.data.dataset import PreparedData
from tests.faulty import Faulty, entries
from tests.support import WORLD, make_trainer

pytestmark = pytest.mark.usefixtures("ray_cluster")


def trials_of(sweep):
    return pd.read_parquet(f"{sweep.sweep}/trials.parquet")


def scalars(records):
    """Read a TensorBoard file. Each record is a length, a checksum, an event and a checksum."""
    values = []
    while records:
        length = int.from_bytes(records[:8], "little")
        event = Event.FromString(records[12 : 12 + length])
        values += [value.simple_value for value in event.summary.value]
        records = records[16 + length :]
    return values


def test_losers_are_stopped_failures_recorded_and_the_best_is_a_run(films, tmp_path):
    rates = [0.02, 0.01, 1e30, *(10.0**-k for k in range(5, 13))]
    config = {
        "models": ["aae-rs"],
        "settings": {"epochs": 12, "patience": None, "table_rate": None},
        "space": {"learning_rate": rates},
        "scheduler": {"grace": 4, "reduction": 2},
        "concurrency": 1,
    }
    sweep = tmp_path / "sweep"
    done = raytrain.tune(config, films, sweep)
    found = trials_of(done)
    assert found.learning_rate.tolist() == rates
    assert (found.status[0], found.epochs_run[0]) == ("finished", 12)
    assert found.status[2] == "diverged"
    assert "diverged in epoch" in found.error[2]
    # ASHA spares the losers that happen to run before any good trial.
    stopped = found[found.status == "stopped"]
    assert len(stopped) >= 3
    assert set(stopped.epochs_run) <= {4, 8}
    assert stopped.learning_rate.max() <= 1e-5

    best = raytrain.load(done.best)
    assert best.config.learning_rate == found.learning_rate[found.valid_rmse.idxmin()]
    assert best.manifest["valid_rmse"] == pytest.approx(found.valid_rmse.min())
    assert [file.parts[-3] for file in sweep.rglob("shared.safetensors")] == ["best"]
    events = next((sweep / "tensorboard").glob(f"*{found.trial[0]}/*")).read_bytes()
    assert scalars(events) == pytest.approx(list(found.curve[0]))


@pytest.fixture(scope="module")
def from_a_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("file")
    dump = synthetic.write(folder / "films.jsonl", 4000, WORLD)
    return raytrain.prepare(dump, folder / "data", buckets=2)


def test_finalists_are_kept_for_each_model_variant_and_seed(from_a_file, tmp_path):
    heard = []

    class Listener(tune.Callback):
        def on_trial_complete(self, iteration, trials, trial, **info):
            heard.append(trial.last_result["best_rmse"])

    config = {
        "models": [{"model": "mf", "space": {"rank": [1, 4]}}, "bias"],
        "prepare": {"train_share": [0.4, 0.8]},
        "seeds": [0, 1],
        "keep": "finalists",
    }
    done = raytrain.tune(config, from_a_file, tmp_path / "sweep", callbacks=[Listener()])
    assert len(heard) == 12
    assert sorted(heard) == sorted(trials_of(done).valid_rmse)
    runs = [
        [raytrain.evaluate(tmp_path / "sweep" / run, ranking_users=0) for run in winner["runs"]]
        for winner in done.winners
    ]
    assert [[run.model for run in seeds] for seeds in runs] == [["mf", "mf"], ["bias", "bias"]] * 2
    assert runs[0][0].n == pytest.approx(3 * runs[2][0].n, rel=0.01)
    assert raytrain.evaluate(done.best, ranking_users=0).rmse == runs[2][0].rmse
    raytrain.report(done, tmp_path / "page.html")
    assert f"{runs[3][0].rmse:.4f} [" in (tmp_path / "page.html").read_text()


def test_trials_on_several_workers_are_stopped_and_free_them(films, tmp_path):
    config = {
        "models": ["mf"],
        "settings": {"epochs": 400, "patience": None, "bayesian": False},
        "space": {"penalty": [4, 1e6]},
        "scheduler": {"grace": 3, "reduction": 2},
        "concurrency": 1,
        "resources": {"workers": 2},
    }
    done = raytrain.tune(config, films, tmp_path / "sweep")
    found = trials_of(done)
    assert found.status.tolist() == ["finished", "stopped"]
    assert found.epochs_run[1] < found.epochs_run[0] == 400
    assert json.loads((tmp_path / "sweep" / "best" / "manifest.json").read_text())["workers"] == 2
    assert done.winners[0]["settings"] == {"penalty": 4}


def test_mlflow_gets_each_trial_or_a_plain_refusal(films, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    import mlflow

    address = f"sqlite:///{tmp_path}/mlflow.db"
    config = {"models": ["mf"], "space": {"rank": [1, 2]}}
    misspelt = {"loggers": {"mlflow": {"tracking_url": address}}}
    with pytest.raises(RaytrainError, match=r"cannot log to mlflow.*tracking_url"):
        raytrain.tune(config | misspelt, films, tmp_path / "typo")
    logging = {"loggers": {"mlflow": {"tracking_uri": address}}}
    done = raytrain.tune(config | logging, films, tmp_path / "ranks")
    logged = mlflow.search_runs(experiment_names=["ranks"]).sort_values("params.rank")
    for run_id, curve in zip(logged.run_id, trials_of(done).curve, strict=True):
        steps = mlflow.MlflowClient().get_metric_history(run_id, "valid_rmse")
        assert {each.step: each.value for each in steps} == pytest.approx(dict(enumerate(curve, 1)))


def test_a_users_searcher_and_a_scheduler_that_pauses_trials(films, tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_GLOBAL_CHECKPOINT_S", "0")
    config = {
        "models": ["mf"],
        "settings": {"epochs": 6, "patience": None, "bayesian": False},
        "space": {"penalty": {"low": 0.01, "high": 100, "log": True}},
        "trials": 8,
    }
    searcher = OptunaSearch(points_to_evaluate=[{"penalty": 7.0}], seed=0)
    scheduler = HyperBandScheduler(max_t=4, reduction_factor=2, stop_last_trials=False)
    saved = []
    interruptions = []

    class Interrupted(Exception):
        pass

    class Listener(tune.Callback):
        def on_trial_save(self, iteration, trials, trial, **info):
            saved.append(trial.trial_id)

        def on_step_end(self, iteration, trials, **info):
            statuses = {trial.status for trial in trials}
            if {"PAUSED", "TERMINATED"} <= statuses and not interruptions:
                interruptions.append(iteration)
                raise Interrupted

    options = {"searcher": searcher, "scheduler": scheduler, "callbacks": [Listener()]}
    with pytest.raises(Interrupted):
        raytrain.tune(config, films, tmp_path / "sweep", **options)
    done = raytrain.tune(config, films, tmp_path / "sweep", **options)
    assert saved
    found = trials_of(done)
    assert 7.0 in set(found.penalty)
    assert set(found.status) == {"finished", "stopped"}
    # A trial that was paused has the curve of one that never was.
    for trial in found.itertuples():
        settings = config["settings"] | {"penalty": trial.penalty}
        trainer = make_trainer("mf", films, settings=settings)
        curve = [metrics["valid_rmse"] for metrics in trainer.epochs()]
        assert list(trial.curve) == pytest.approx(curve[: trial.epochs_run], abs=1e-4)


def test_the_winner_of_population_based_training_keeps_the_weights_it_inherited(films, tmp_path):
    config = {
        "models": ["aae-rs"],
        "settings": {"epochs": 6, "patience": None, "table_rate": None},
        "space": {"learning_rate": [1e-9, 1e-4]},
    }
    scheduler = PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=3,
        quantile_fraction=0.5,
        custom_explore_fn=lambda config: config | {"learning_rate": 0.01},
        synch=True,
    )
    done = raytrain.tune(config, films, tmp_path / "sweep", scheduler=scheduler)
    donor, heir = trials_of(done).sort_values("learning_rate").itertuples()
    assert (donor.learning_rate, heir.learning_rate) == (1e-4, 0.01)
    assert list(heir.curve[:3]) == list(donor.curve[:3])
    assert heir.valid_rmse < donor.valid_rmse
    history = pd.read_parquet(f"{done.best}/history.parquet")
    assert list(history.valid_rmse) == list(heir.curve)


def test_a_failure_ends_its_trial_alone_and_a_cuda_fault_its_actor_too(films, tmp_path):
    log = tmp_path / "log"
    over_half = 0.6 * ray.cluster_resources()["memory"]
    sizes = [over_half / PreparedData.open(films).total("reviews"), 1e12]
    config = {
        "models": [
            {"model": Faulty, "space": {"fault": ["bug", "cuda", "exit", ""]}},
            {"model": Faulty, "label": "large", "space": {"bytes_a_review": sizes}},
        ],
        "settings": {"log": str(log), "epochs": 3},
    }
    found = trials_of(raytrain.tune(config, films, tmp_path / "sweep"))
    assert found.status.tolist() == ["finished", "refused", *["crashed"] * 3, "finished"]
    assert "GB of memory" in found.error[1]
    assert found.error[2] == "LookupError: no such layer"
    assert "an illegal memory access" in found.error[3]
    assert "process died" in found.error[4]

    # Each trial asks for what the largest that fits needs, which leaves room for one actor.
    epochs = pd.DataFrame(entries(log))
    assert over_half < epochs.memory[0] < over_half + 1e9
    assert epochs.query("fault == 'bug'").pid.iloc[0] == epochs.query("fault == 'cuda'").pid.iloc[0]
    last_of_each_process = epochs.groupby("pid").tail(1).index
    assert set(epochs.query("fault == 'cuda' and epoch == 2").index) <= set(last_of_each_process)


def test_trials_share_their_words_and_a_winner_that_fails_at_the_end_gives_way(films, tmp_path):
    log = tmp_path / "log"
    settings = {"log": str(log), "final_epochs": 1}
    config = {"models": [Faulty], "settings": settings, "space": {"fault": ["at the end", ""]}}
    done = raytrain.tune(config, films, tmp_path / "sweep")
    assert trials_of(done).status.tolist() == ["diverged", "finished"]
    assert raytrain.load(done.best).config.fault == ""
    assert all("plasma" in entry["words_mapped_from"] for entry in entries(log))
