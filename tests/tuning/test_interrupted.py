"""A sweep that is killed: what it has stored and printed, and how it resumes."""

import os
import random
import shutil
import signal
import subprocess

import numpy as np
import pandas as pd
import pytest
import yaml
from ray import tune

import raytrain
from raytrain.distributed import cluster
from raytrain.errors import StorageError
from raytrain.io.paths import StoragePath
from raytrain.training.integrity import read_checked_json
from tests import breaking
from tests.support import reviews

pytestmark = pytest.mark.slow
TOKEN = "a-token-0f5c"
LABEL = "net\x1b]0;title\x07"


def sweep_config(folder):
    return {
        "models": [{"model": "aae-rs", "label": LABEL}],
        "settings": {"epochs": 8, "patience": None},
        "space": {"hidden": [*range(2, 42)]},
        "scheduler": {"grace": 2, "reduction": 4},
        "concurrency": 1,
        "loggers": {
            "mlflow": {"tracking_uri": f"sqlite:///{folder}/mlflow.db", "tracking_token": TOKEN}
        },
    }


def journal_of(sweep):
    files = StoragePath.of(f"{sweep}.partial").files()
    return [read_checked_json(file) for file in files if file.parent.name == "trials"]


def snapshots_of(sweep):
    return list(sweep.with_suffix(".partial").glob("work*/tune/*/experiment_state-*.json"))


def assert_no_token(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    assert files
    assert [file for file in files if TOKEN.encode() in file.read_bytes()] == []


@pytest.fixture(scope="module", autouse=True)
def no_telemetry():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        yield


@pytest.fixture(scope="module")
def killed(films, tmp_path_factory):
    """Killed once some finished trials are in Tune's snapshot, and some only in the journal."""
    folder = tmp_path_factory.mktemp("killed")
    sweep = folder / "sweep"
    (folder / "c.yaml").write_text(yaml.safe_dump(sweep_config(folder)))
    line = [*breaking.RAYTRAIN, "tune", "c.yaml", str(films), "--out", "sweep"]
    variables = os.environ | {"TUNE_GLOBAL_CHECKPOINT_S": "2"}
    with (folder / "printed").open("w") as printed:
        options = {"cwd": folder, "env": variables, "stdout": printed, "stderr": printed}
        command = subprocess.Popen(line, **options, start_new_session=True)

    def in_snapshot():
        return sum(file.read_text().count("TERMINATED") for file in snapshots_of(sweep))

    def n_ended():
        return len(list(folder.glob("sweep.partial/work*/trials/*")))

    breaking.wait_until(lambda: n_ended() > in_snapshot() + 1 > 2, command)
    os.killpg(command.pid, signal.SIGKILL)
    command.wait()
    shutil.copytree(folder / "sweep.partial", folder / "remains")
    return folder


@pytest.fixture(scope="module")
def ray_running(killed):
    with cluster.connect(cpus=2):
        yield


def test_no_token_is_in_the_unfinished_sweep_or_in_what_was_printed(killed):
    assert list(killed.glob("remains/work*/tune/*/tuner.pkl"))
    assert_no_token(killed / "remains")
    assert TOKEN not in (killed / "printed").read_text()


@pytest.mark.parametrize("cut_off", [None, "experiment_state-*.json", "tuner.pkl"])
def test_it_resumes_and_repeats_no_trial(cut_off, films, killed, ray_running, capsys):
    sweep = killed / "sweep"
    for stale in (sweep, killed / "sweep.partial"):
        shutil.rmtree(stale, ignore_errors=True)
    shutil.copytree(killed / "remains", killed / "sweep.partial")
    for file in killed.glob(f"sweep.partial/work*/tune/*/{cut_off}"):
        file.write_bytes(file.read_bytes()[:100])
    before = {result["seconds"] for result in journal_of(sweep)}

    started = []

    class Listener(tune.Callback):
        def on_trial_start(self, iteration, trials, trial, **info):
            started.append(trial.config["hidden"])

    config = sweep_config(killed) | {"loggers": {}}
    done = raytrain.tune(config, films, sweep, callbacks=[Listener()])
    assert f"{len(before)} are done already" in capsys.readouterr().err
    trials = pd.read_parquet(sweep / "trials.parquet")
    assert trials.hidden.tolist() == config["space"]["hidden"]
    assert before < set(trials.seconds)
    assert (len(started) < len(trials)) == (cut_off is None)
    assert "title" in str(done)
    assert str(done).replace("\n", "").isprintable()
    if not cut_off:
        assert_stopped_as_if_undisturbed(trials)


def assert_stopped_as_if_undisturbed(trials):
    """One trial ran at a time, so each met the rungs of all the earlier ones."""
    order = list(range(len(trials)))
    random.Random(0).shuffle(order)
    best_after_two = trials.curve.map(lambda curve: min(curve[:2]))
    for position in range(1, len(order)):
        cutoff = np.percentile(best_after_two[order[:position]], 25)
        trial = order[position]
        assert (trials.epochs_run[trial] == 2) == (best_after_two[trial] > cutoff)


def test_no_token_is_in_a_finished_sweep(films, ray_running, tmp_path, capsys):
    config = sweep_config(tmp_path) | {"space": {}}
    done = raytrain.tune(config, films, tmp_path / "sweep")
    raytrain.report(done, tmp_path / "sweep" / "page.html")
    assert_no_token(tmp_path / "sweep")
    assert TOKEN not in "".join([*capsys.readouterr(), str(done), repr(done)])
    assert TOKEN not in str(os.environ)


def test_a_sweep_stops_if_its_data_is_prepared_again(ray_running, tmp_path):
    data = raytrain.prepare(reviews("films", 2000), tmp_path / "data", buckets=2)

    class Replacer(tune.Callback):
        def on_trial_complete(self, **info):
            shutil.rmtree(data)
            shutil.copytree(other, data)

    other = raytrain.prepare(reviews("films", 2000), tmp_path / "other", buckets=2, seed=1)
    with pytest.raises(StorageError, match="was replaced or removed while it was in use"):
        raytrain.tune({"models": ["bias"]}, data, tmp_path / "sweep", callbacks=[Replacer()])
    assert not (tmp_path / "sweep").exists()
