"""A model from outside, on Ray's workers, which cannot import its files."""

import importlib
import sys

import pandas as pd
import pytest

import raytrain
from tests.extending.example import MODELS_FILE
from tests.support import rows_of

pytestmark = pytest.mark.usefixtures("ray_cluster")
SHORT = {"epochs": 3}


@pytest.fixture
def my_models(users_folder):
    """The user's module, which uses another of theirs. Both files are gone once it is imported."""
    (users_folder / "my_layers.py").write_text(
        "from torch import nn\nclass Squash(nn.Tanh):\n    pass\n"
    )
    source = MODELS_FILE.replace("nn.Tanh()", "my_layers.Squash()")
    (users_folder / "my_models.py").write_text(f"import my_layers\n{source}")
    sys.path.append(str(users_folder))
    module = importlib.import_module("my_models")
    sys.path.pop()
    for file in users_folder.glob("*.py"):
        file.unlink()
    return module


def test_two_workers_fit_the_same_model_as_one(my_models, films):
    pairs = rows_of(films, "test")[["user", "item"]]
    one = raytrain.train(my_models.NeuMF, films, "one", settings=SHORT, cpus_per_worker=1)
    two = raytrain.train("my_models:NeuMF", films, "two", settings=SHORT, workers=2)
    assert two.workers == 2
    expected = raytrain.predict(one, pairs).prediction.to_numpy()
    assert raytrain.predict(two, pairs).prediction.to_numpy() == pytest.approx(expected, abs=1e-3)

    raytrain.recommend(two, all=True, top=3, out="lists.csv")
    lists = pd.read_csv("lists.csv").query(f"user == '{pairs.user[0]}'")
    assert list(lists.item) == list(raytrain.recommend(two, user=pairs.user[0], top=3).item)


def test_a_sweep_of_a_rating_model_keeps_the_lowest_error(my_models, films):
    sweep = {
        "models": ["my_models:NeuMF"],
        "settings": SHORT,
        "space": {"learning_rate": [1e-6, 0.02]},
    }
    raytrain.tune(sweep, films, "sweep")
    assert raytrain.load("sweep/best").config.learning_rate == 0.02


def test_a_sweep_of_a_ranking_model_keeps_the_highest_ndcg(my_models, films, users_folder):
    sweep = {"models": [my_models.BPR], "settings": SHORT, "space": {"learning_rate": [1e-6, 0.05]}}
    raytrain.tune(sweep, films, "sweep")
    trials = pd.read_parquet("sweep/trials.parquet")
    assert trials.valid_ndcg.nunique() == 2
    assert raytrain.load("sweep/best").config.learning_rate == 0.05
    assert "NDCG@10" in (users_folder / raytrain.report(["sweep"], "page.html")).read_text()
