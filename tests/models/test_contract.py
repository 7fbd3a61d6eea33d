"""Every built-in model keeps the contract, and a little more."""

import numpy as np
import pandas as pd
import pytest

import raytrain
from raytrain import RaytrainError
from raytrain.models import MODELS
from raytrain.testing import ModelContract
from tests.support import reviews, rows_of

QUICK = ("aae-rs", "bias")  # The tests of the other models count as slow.
TWO_DOMAINS = ("rb-jtf", "cmf", "emcdr")
each_model = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in MODELS]
)

for _name in MODELS:
    _title = f"Test_{_name.replace('-', '_')}"
    _marks = [] if _name in QUICK else [pytest.mark.slow]
    globals()[_title] = type(_title, (ModelContract,), {"model": _name, "pytestmark": _marks})


@pytest.fixture
def data(name, films, both):
    return both if name in TWO_DOMAINS else films


@each_model
def test_the_planted_structure_is_learnt(name, data, trained):
    run = trained(name, data)
    found = raytrain.evaluate(run, ranking_users=0)
    # Biases are planted, and so are tastes, which biases can't express.
    beaten = found.overall.baselines["mean" if name == "bias" else "biases"]
    assert found.n == len(rows_of(data, "test"))
    assert found.rmse < 0.92 * beaten.rmse.value
    history = pd.read_parquet(f"{run}/history.parquet")
    assert history.epoch.tolist() == list(range(1, len(history) + 1))
    assert (history.seconds > 0).all()


@each_model
def test_another_seed_gives_another_model(name, data, tmp_path):
    pairs = rows_of(data, "test")[["user", "item"]]
    runs = [
        raytrain.train(name, data, tmp_path / str(seed), seed=seed, settings={"epochs": 2})
        for seed in (1, 2)
    ]
    first, second = (raytrain.predict(run, pairs).prediction for run in runs)
    assert np.array_equal(first, second) == (name == "bias")


@each_model
def test_new_users_can_be_folded_in(name, data, trained):
    new = reviews("films").slice(0, 20).to_pandas().assign(user="new")
    assert len(raytrain.recommend(trained(name, data), reviews=new, domain="target")) == 10


@pytest.fixture(scope="module")
def interactions(tmp_path_factory):
    """DATA whose target ratings are all the same."""
    rows = reviews("films", 400).to_pandas().assign(rating=3)
    folder = tmp_path_factory.mktemp("interactions")
    return raytrain.prepare(rows, folder / "data", auxiliary=reviews("books", 400))


@each_model
def test_interactions_without_ratings_are_refused(name, interactions, tmp_path):
    with pytest.raises(RaytrainError, match="every target rating that it may read is 3"):
        raytrain.train(name, interactions, tmp_path / "run")
    assert not list(tmp_path.iterdir())
