"""A sweep's file, its experiments, its journal and its results."""

from dataclasses import replace

import pytest

import raytrain
from raytrain import RaytrainError, synthetic
from raytrain.io.paths import StoragePath
from raytrain.models import MODELS
from raytrain.models.tasks import RANKING, RATING
from raytrain.tuning.experiments import plan_experiments
from raytrain.tuning.journal import Journal
from raytrain.tuning.results import TrialRecord, find_winners, trials_table
from raytrain.tuning.spec import BUILT_IN, read_spec
from raytrain.tuning.trial_config import TrialConfig


def count_trials(spec):
    return sum(experiment.n_trials for experiment in plan_experiments(spec, [""]))


def test_every_built_in_sweep_is_valid_and_every_model_has_one():
    specs = {file.stem: read_spec(file.stem) for file in BUILT_IN.glob("*.yaml")}
    assert {f"best_{name.replace('-', '_')}" for name in MODELS} <= set(specs)
    assert count_trials(specs["aae_rs_grid"]) == 3125
    # The paper's own point is in all five rows.
    assert count_trials(specs["aae_rs_sensitivity"]) == 21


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
        ({"search": "custom"}, "needs a searcher"),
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


def test_only_trials_that_are_compared_have_experiments_of_their_own():
    models = ["bias", "cmf", {"model": "mf", "space": {"rank": [1, 2, 3]}}]

    def sizes(**more):
        spec = read_spec({"models": models, "seeds": [0, 1]} | more)
        return [experiment.n_trials for experiment in plan_experiments(spec, ["a", "b"])]

    assert sizes() == [20]
    assert sizes(scheduler="asha") == [6, 6, 8]
    assert sizes(search="optuna", trials=5) == [10, 10, 8]


def test_a_sampled_range_has_both_its_ends_and_values_as_the_model_holds_them():
    space = {"rank": {"low": 1, "high": 3, "whole": True}, "bias_penalty": ["1e-1", 3]}
    spec = read_spec({"models": ["mf"], "search": "random", "space": space})
    [experiment] = plan_experiments(spec, [""])
    drawn = {
        key: set(experiment.param_space[key].sample(size=200, random_state=0)) for key in space
    }
    assert drawn == {"rank": {1, 2, 3}, "bias_penalty": {0.1, 3}}


def record(model, point, settings, curve):
    trial = f"{model}-{point}"
    return TrialRecord(trial, model, model, "", point, 0, settings, "finished", curve=curve)


def test_models_may_share_the_name_of_a_setting():
    records = [record("aae-rs", 0, {"pull": "sum"}, [1]), record("rb-jtf", 0, {"pull": 10.0}, [1])]
    assert trials_table(records, RATING)["pull"].to_pylist() == ["sum", "10.0"]


@pytest.mark.parametrize(
    ("task", "column", "values", "point"),
    [(RATING, "valid_rmse", [0.1, 0.3], 0), (RANKING, "valid_ndcg", [0.2, 0.4], 1)],
)
def test_the_task_decides_which_trial_wins(task, column, values, point):
    records = [record("mf", 1, {"rank": 2}, [0.4, 0.3]), record("mf", 0, {"rank": 1}, [0.1, 0.2])]
    assert trials_table(records, task)[column].to_pylist() == values
    assert find_winners(records, task)["mf", ""].record.point == point


def test_a_point_is_judged_by_the_mean_of_its_seeds_and_fails_with_any_of_them():
    curves = {1: [[0.1], [0.9]], 2: [[0.4], [0.5]], 3: [[0.2], [0.2]]}
    records = [
        replace(record("mf", None, {"rank": rank}, curve), seed=seed)
        for rank, seeds in curves.items()
        for seed, curve in enumerate(seeds)
    ]
    records[-1] = replace(records[-1], status="diverged", error="diverged in epoch 2")
    winner = find_winners(records, RATING)["mf", ""]
    assert (winner.record.settings, winner.metric) == ({"rank": 2}, pytest.approx(0.45))
    assert trials_table(records, RATING)["point"].to_pylist() == [0, 0, 1, 1, 2, 2]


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
def test_a_damaged_result_in_the_journal_is_not_used(spoil, tmp_path):
    journal = Journal(StoragePath.of(tmp_path))
    config = TrialConfig("mf", "", seed=0)
    journal.add(config, {"curve": [1.5]})
    assert journal.find(config) == {"curve": [1.5]}
    assert journal.find(replace(config, seed=1)) is None
    [file] = tmp_path.iterdir()
    file.write_bytes(spoil(file.read_bytes()))
    assert journal.find(config) is None


def test_variants_are_not_prepared_from_changed_files(tmp_path):
    rows = synthetic.reviews(300).to_pandas()
    rows.to_csv(tmp_path / "rows.csv")
    data = raytrain.prepare(tmp_path / "rows.csv", tmp_path / "data")
    rows.assign(rating=6 - rows.rating).to_csv(tmp_path / "rows.csv")
    with pytest.raises(RaytrainError, match="have changed"):
        raytrain.tune({"models": ["mf"], "prepare": {"train_share": 0.5}}, data, tmp_path / "sweep")
