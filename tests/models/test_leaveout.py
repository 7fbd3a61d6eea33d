from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import raytrain
from raytrain.distributed.group import ProcessGroup
from raytrain.models.common import profiles
from raytrain.models.common.leaveout import fit_biases
from raytrain.models.rb_jtf.calibration import fit_calibration
from tests.support import model_of, shard_of


def ridge(shard, ratings, user_penalty, item_penalty, without=None):
    """Both sides' biases from one dense system."""
    users = torch.eye(shard.n_users)[shard.user]
    items = torch.eye(shard.n_items)[shard.item]
    design = torch.cat([users, items], 1).double()
    if without is not None:
        design[without] = 0
    penalties = [float(user_penalty)] * shard.n_users + [float(item_penalty)] * shard.n_items
    system = design.T @ design + torch.tensor(penalties).diag()
    solution = torch.linalg.solve(system, design.T @ ratings.double()).float()
    return solution[: shard.n_users], solution[shard.n_users :]


def test_left_out_biases_are_those_of_a_fit_without_the_review(films):
    shard = shard_of(films)
    biases = fit_biases(shard, ProcessGroup())
    ratings = biases.standardised(shard)
    penalties = (biases.noise / biases.user_prior, biases.noise / biases.item_prior)
    for row in range(0, len(shard), 400):
        users, items = ridge(shard, ratings, *penalties, without=row)
        expected = float(users[shard.user[row]] + items[shard.item[row]])
        found = float(biases.user_without.mean[row] + biases.item_without.mean[row])
        assert found == pytest.approx(expected, abs=0.015)


def test_the_bias_model_is_ridge_regression(films):
    model = model_of("bias", films, user_penalty=3, item_penalty=7)
    for epoch in range(1, 61):
        model.train_epoch(epoch)
    shard = model.data.train
    weights = model.export()
    users, items = ridge(shard, shard.rating - shard.rating.mean(), 3, 7)
    assert torch.allclose(weights["user_bias"], users, atol=1e-3)
    assert torch.allclose(weights["item_bias"], items, atol=1e-3)


def test_a_review_s_own_rating_is_not_in_its_profiles(films):
    shard = shard_of(films)

    def profiles_without_first(rating):
        changed = replace(shard, rating=shard.rating.index_fill(0, torch.tensor(0), rating))
        fitted = profiles.fit_profiles(changed, ProcessGroup())
        sides = [(fitted.users, shard.user[:1]), (fitted.items, shard.item[:1])]
        return torch.cat([side.features(side.sums[row] - side.terms[:1]) for side, row in sides], 1)

    assert 0 < (profiles_without_first(1) - profiles_without_first(5)).abs().max() < 0.01


def planted(rng, biases, prefix, each):
    user = np.repeat(np.arange(len(biases)), each)
    item = rng.integers(0, 200, len(user))
    rating = biases[user] + rng.normal(0, 0.5, 200)[item] + rng.normal(0, 0.7, len(user))
    return pd.DataFrame({"user": user, "item": [f"{prefix}{n}" for n in item], "rating": rating})


def test_variances_and_the_transfer_between_domains_are_recovered(tmp_path):
    rng = np.random.default_rng(0)
    auxiliary = rng.normal(0, 0.6, 3000)
    target = planted(rng, 0.5 * auxiliary + rng.normal(0, 0.52, 3000), "t", 6)
    alone = fit_biases(shard_of(raytrain.prepare(target, tmp_path / "one")), ProcessGroup())
    variances = (alone.noise, alone.user_prior, alone.item_prior)
    deviations = [float(variance.sqrt() * alone.std) for variance in variances]
    assert deviations == pytest.approx([0.7, 0.6, 0.5], rel=0.1)
    books = planted(rng, auxiliary, "a", 12)
    both = shard_of(raytrain.prepare(target, tmp_path / "two", auxiliary=books))
    transfer = fit_calibration(both, ProcessGroup())["transfer"]
    assert transfer.tolist() == pytest.approx((0, 0.55, 0), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["aae-rs", "stack"])
def test_copies_of_a_review_teach_no_shortcut(name, tmp_path):
    """Ratings are noise here, so anything learnt from a review's copies can only hurt."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "user": np.arange(3000) // 3,
            "product": rng.integers(0, 50, 3000),
            "rating": rng.integers(1, 6, 3000),
        }
    )
    rows["text"] = [f"this is review number {n} of many" for n in rows.index]
    variants = [rows.assign(item=rows["product"] * 10 + variant) for variant in range(4)]
    copies = pd.concat(variants).drop(columns="product")
    run = raytrain.train(name, raytrain.prepare(copies, tmp_path / "data"), tmp_path / "run")
    found = raytrain.evaluate(run, ranking_users=0)
    assert found.rmse < 1.02 * found.overall.baselines["mean"].rmse.value
