import pytest
import torch

import raytrain
from benchmarks.dense_aae import DenseAaeRs
from raytrain.models.aae_rs import network
from raytrain.models.common.batches import Sample
from tests.support import model_of, reviews

# Large enough for every loss to show in every gradient.
BALANCED = {
    "lambda1": 2.0,
    "lambda2": 0.01,
    "lambda3": 0.5,
    "lambda4": 1.0,
    "lambda5": 1.0,
    "pull": "mean",
}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        BALANCED | {"batch_size": 10**6},
        BALANCED | {"batch_size": 1000, "noise": 0.3},
        BALANCED | {"discriminator": False},
        BALANCED | {"noise": 0},
    ],
)
def test_every_loss_and_gradient_is_that_of_the_dense_equations(films, settings):
    model = model_of("aae-rs", films, "paper", **settings)
    dense = DenseAaeRs(model)
    for step in (model.inputs.steps * 2)[:2]:
        before = {name: value.detach().clone() for name, value in model.weights.items()}
        expected = dense.step(step, model.noise_of(step.batch))
        assert {
            name: float(loss) for name, loss in model.step(step, model.sample(step)).items()
        } == pytest.approx(
            {name: float(loss.detach()) for name, loss in expected.items()}, rel=1e-3
        )
        for (
            name,
            start,
        ) in before.items():  # Under plain descent, a step is the gradient times the rate.
            ours, theirs = model.weights[name].detach() - start, dense.w[name].detach() - start
            assert (ours - theirs).norm() <= 2e-3 * theirs.norm() + 1e-6, name
            dense.w[name].data.copy_(model.weights[name])


def test_the_noise_is_normal_and_new_at_each_step(films):
    model = model_of("aae-rs", films, noise=0.3)
    step = model.inputs.steps[0]
    first = model.noise_of(step.batch)
    model.step(step, model.sample(step))
    assert (float(first.mean()), float(first.std())) == pytest.approx((0, 0.3), abs=0.01)
    assert abs(float((first * model.noise_of(step.batch)).mean())) < 0.005


def test_leaving_out_is_encoding_the_vector_without_that_entry(films):
    model = model_of("aae-rs", films, residuals=False, profile_units=0)
    step, shard = model.inputs.steps[0], model.shard
    ratings = torch.zeros(shard.n_users, shard.catalogue.n_items)
    ratings[shard.user, shard.item] = shard.rating / 5
    batch = step.batch.reviews
    for side, vectors, own in (
        ("user", ratings[batch.user], batch.item),
        ("item", ratings.T[batch.item], batch.user),
    ):
        vectors[torch.arange(len(own)), own] = 0
        expected = (
            vectors @ model.weights[f"{side}.encoder"] + model.weights[f"{side}.bias"]
        ).sigmoid()
        assert torch.allclose(model._encode(step, side)[0], expected, atol=1e-6)


def test_reviews_without_words_are_left_out_of_the_text_losses(tmp_path):
    rows = reviews("films", 1500).to_pandas()
    data = raytrain.prepare(
        rows.assign(text=rows.text.where(rows.index % 2 == 0)), tmp_path / "data"
    )
    model = model_of("aae-rs", data, "paper")
    step = model.inputs.steps[0]
    code = network.encode_reviews(model.weights, step.batch.words)
    gaps = (code - model._encode(step, "user")[0] * model._encode(step, "item")[0])[
        step.batch.reviews.length > 0
    ]
    assert float(model.step(step, model.sample(step))["pull"]) == pytest.approx(
        float(gaps.detach().square().sum() / 2), rel=1e-4
    )


def test_ratings_alone_are_enough(tmp_path):
    data = raytrain.prepare(reviews("films").select(["user", "item", "rating"]), tmp_path / "data")
    found = raytrain.evaluate(raytrain.train("aae-rs", data, tmp_path / "run"), ranking_users=0)
    assert found.overall.baselines["biases"].difference.verdict == "better"


def test_a_sample_moves_its_own_decoder_rows_as_a_whole_step_would_and_no_others(films):
    lazy, eager = (model_of("aae-rs", films, side_rows=20) for _ in range(2))
    start, step = lazy.state().copy(), lazy.inputs.steps[0]
    sample = lazy.sample(step)
    reviews = sample.batch.reviews
    lazy.step(step, sample)
    eager.step(step, Sample(sample.batch, None, reviews.by_user, None, reviews.by_item))
    for name, owner in (("item.decoder", reviews.by_user), ("user.decoder", reviews.by_item)):
        reached = owner.counts > 0
        assert 0 < reached.sum() < len(reached) / 2
        expected = torch.where(reached[:, None], eager.weights[name], start[f"value/{name}"])
        assert torch.allclose(lazy.weights[name], expected, atol=1e-6)
