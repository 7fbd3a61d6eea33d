"""A sweep's file, its points and its ledger."""

import os
import signal
import subprocess

import pandas as pd
import pytest
import yaml

import raytrain
from raytrain import RaytrainError, synthetic
from raytrain.io.paths import StoragePath
from raytrain.models import MODELS
from raytrain.models.tasks import RANKING, RATING
from raytrain.tuning.ledger import Ledger, TrialRecord
from raytrain.tuning.points import count_trials, remaining_trials
from raytrain.tuning.spec import BUILT_IN, read_spec
from tests import breaking


def test_every_built_in_sweep_is_valid_and_every_model_has_one():
    specs = {file.stem: read_spec(file.stem) for file in BUILT_IN.glob("*.yaml")}
    assert {f"best_{name.replace('-', '_')}" for name in MODELS} <= set(specs)
    assert count_trials(specs["aae_rs_grid"], 1) == 3125
    # The paper's own point is in all five rows.
    assert count_trials(specs["aae_rs_sensitivity"], 1) == 21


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
        ledger = Ledger(StoragePath.of(tmp_path), RATING)
        for config in remaining_trials(spec, [""], ledger):
            seen.append(config["settings"]["penalty"])
            del config["save"]
            ledger.add(TrialRecord(**config, status="finished", curve=[abs(seen[-1] - 7)]))
            if len(seen) == stop:
                break
    assert len(seen) == len(ledger) == 80
    assert len(set(seen)) == 40
    assert ledger.winners()["mf", ""].record.settings["penalty"] == pytest.approx(7, abs=1.5)


def record(model, point, settings, curve):
    trial = f"{model}-{point}"
    return TrialRecord(trial, model, model, "", point, 0, settings, "finished", curve=curve)


def test_models_may_share_the_name_of_a_setting(tmp_path):
    ledger = Ledger(StoragePath.of(tmp_path), RATING)
    ledger.add(record("aae-rs", 0, {"pull": "sum"}, [1.0]))
    ledger.add(record("rb-jtf", 0, {"pull": 10.0}, [1.0]))
    assert ledger.table()["pull"].to_pylist() == ["sum", "10.0"]


@pytest.mark.parametrize(
    ("task", "column", "values", "point"),
    [(RATING, "valid_rmse", [0.1, 0.3], 0), (RANKING, "valid_ndcg", [0.2, 0.4], 1)],
)
def test_the_task_decides_which_trial_wins(task, column, values, point, tmp_path):
    ledger = Ledger(StoragePath.of(tmp_path), task)
    ledger.add(record("mf", 0, {}, [0.1, 0.2]))
    ledger.add(record("mf", 1, {}, [0.4, 0.3]))
    assert ledger.table()[column].to_pylist() == values
    assert ledger.winners()["mf", ""].record.point == point


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: content.replace(b"1.5", b"0.5"),
        lambda content: content.replace(b"curve", b"curvd"),
        lambda content: content[:40],
        lambda content: bytes(len(content)),
    ],
    ids=["altered value", "altered key", "cut off", "zeroed"],
)
def test_a_damaged_record_of_a_trial_is_passed_over_aloud(spoil, tmp_path, capsys):
    ledger = Ledger(StoragePath.of(tmp_path), RATING)
    ledger.add(record("mf", 0, {}, [1.0]))
    ledger.add(record("mf", 1, {}, [1.5]))
    file = tmp_path / "mf-1.json"
    file.write_bytes(spoil(file.read_bytes()))
    assert list(Ledger(StoragePath.of(tmp_path), RATING)) == ["mf-0"]
    assert "Passing over the record mf-1.json" in capsys.readouterr().err


def test_variants_are_not_prepared_from_changed_files(tmp_path):
    rows = synthetic.reviews(300).to_pandas()
    rows.to_csv(tmp_path / "rows.csv")
    data = raytrain.prepare(tmp_path / "rows.csv", tmp_path / "data")
    rows.assign(rating=6 - rows.rating).to_csv(tmp_path / "rows.csv")
    with pytest.raises(RaytrainError, match="have changed"):
        raytrain.tune({"models": ["mf"], "prepare": {"train_share": 0.5}}, data, tmp_path / "sweep")


def test_a_killed_sweep_resumes_without_repeating_trials(films, command, tmp_path):
    config = {"models": ["aae-rs"], "settings": {"epochs": 5}, "space": {"hidden": [*range(2, 22)]}}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    line = ["tune", "c.yaml", str(films), "--out", "sweep"]
    partial = tmp_path / "sweep.partial"
    first = subprocess.Popen([*breaking.RAYTRAIN, *line], cwd=tmp_path, start_new_session=True)
    breaking.wait_until(lambda: len(list(partial.glob("work*/trials/*"))) >= 4, first)
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    ledger = Ledger(StoragePath.of(next(partial.glob("work*/trials"))), RATING)
    before = {trial: record.seconds for trial, record in ledger.items()}

    assert f"{len(before)} are done already" in command(*line).stderr
    after = pd.read_parquet(tmp_path / "sweep" / "trials.parquet").set_index("trial")
    assert sorted(after.hidden) == config["space"]["hidden"]
    assert after.seconds[list(before)].to_dict() == before
