import numpy as np
import pandas as pd
import pytest

import raytrain
from raytrain.models.building import training_state
from tests.support import SHARED, model_of, needs_shared

NOISE = 0.8
USER_DEVIATION = 0.4
ITEM_DEVIATION = 0.25


def planted(rng, user_biases, prefix, each):
    user = np.repeat(np.arange(len(user_biases)), each)
    item = rng.integers(0, 600, len(user))
    item_biases = rng.normal(0, ITEM_DEVIATION, 600)
    rating = user_biases[user] + item_biases[item] + rng.normal(0, NOISE, len(user))
    return pd.DataFrame({"user": user, "item": [f"{prefix}{n}" for n in item], "rating": rating})


@pytest.fixture(scope="module")
def ten_valid_rows(tmp_path_factory):
    rng = np.random.default_rng(0)
    rows = planted(rng, rng.normal(0, USER_DEVIATION, 2000), "t", 8)
    rows["part"] = np.where(rows.index % 1600 == 0, "valid", "train")
    return raytrain.prepare(rows, tmp_path_factory.mktemp("planted") / "data", split="column:part")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [(NOISE / USER_DEVIATION) ** 2, (NOISE / ITEM_DEVIATION) ** 2]),
        ({"user_penalty": 30}, [30, (NOISE / ITEM_DEVIATION) ** 2]),
        ({"item_penalty": 30}, [(NOISE / USER_DEVIATION) ** 2, 30]),
        (
            {"user_biases": False, "user_penalty": 1},
            [1, (NOISE**2 + USER_DEVIATION**2) / ITEM_DEVIATION**2],
        ),
    ],
)
def test_penalties_are_the_ratios_of_the_planted_variances(ten_valid_rows, settings, expected):
    model = model_of("bias", ten_valid_rows, **settings)
    model.train_epoch(1)
    assert model.export()["penalties"].tolist() == pytest.approx(expected, rel=0.15)


def test_a_run_carries_the_biases_that_the_bias_model_finds(both, trained):
    found = raytrain.evaluate(trained("bias", both), ranking_users=0)
    assert found.rmse == pytest.approx(found.overall.baselines["biases"].rmse.value, abs=1e-3)


def test_users_new_to_the_target_get_the_part_of_their_bias_that_carries_over(tmp_path):
    rng = np.random.default_rng(0)
    in_auxiliary = rng.normal(0, 0.6, 3000)
    in_target = 0.5 * in_auxiliary + rng.normal(0, 0.52, 3000)
    data = raytrain.prepare(
        planted(rng, in_target, "t", 6),
        tmp_path / "data",
        auxiliary=planted(rng, in_auxiliary, "a", 12),
        split="cold",
    )
    model = raytrain.load(raytrain.train("bias", data, tmp_path / "run"))
    cold = (model.weights["counts/target_reviews"][:-1] == 0).numpy()
    users = model.users.to_pandas().astype(int)[cold]
    biases = model.scorer.weights["user_bias"][:-1][cold]
    slope, _ = np.polyfit(biases, in_target[users], 1)
    assert slope == pytest.approx(1, abs=0.15)


def test_the_state_is_one_number_for_each_user_and_item(both):
    model = model_of("bias", both)
    model.train_epoch(1)
    train = model.data.train
    sizes = {name: tensor.numel() for name, tensor in training_state(model).items()}
    assert sizes == {
        "model/user_bias.weight": train.n_users,
        "model/item_bias.weight": train.n_items,
    }


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("seed", [0, 8, 11])
def test_tuned_biases_are_as_good_as_plain_penalties(seed, tmp_path):
    dump = SHARED / "dumps" / "reviews_Musical_Instruments_5.json.gz"
    data = raytrain.prepare(dump, tmp_path / "data", seed=seed)
    plain = {"user_penalty": 6, "item_penalty": 10}
    run = raytrain.train("bias", data, tmp_path / "run", settings=plain)
    found = raytrain.evaluate(run, ranking_users=0)
    assert found.overall.baselines["biases"].rmse.value < found.rmse + 0.003
