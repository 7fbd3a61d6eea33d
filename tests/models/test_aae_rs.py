from dataclasses import replace

import pytest
import torch

import raytrain
from benchmarks.dense_aae import DenseAaeRs, named_weights
from raytrain.models.aae_rs.autoencoders import DecoderRows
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


def numbers(losses):
    return {name: float(loss.detach()) for name, loss in losses.items()}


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
    weights = {name: value.detach() for name, value in named_weights(model).items()}
    assert len(weights) == len(list(model.parameters()))
    for step in (model.epoch_batches() * 2)[:2]:
        before = {name: value.clone() for name, value in weights.items()}
        expected = numbers(dense.step(step.batch, model.noise(step.batch)))
        assert numbers(model.training_step(step)) == pytest.approx(expected, rel=1e-3)
        # Under plain descent, a step is the gradient times the rate.
        for name, start in before.items():
            ours = weights[name] - start
            theirs = dense.weights[name].detach() - start
            assert (ours - theirs).norm() <= 2e-3 * theirs.norm() + 1e-6, name
            dense.weights[name].data.copy_(weights[name])


def test_the_noise_is_normal_and_new_at_each_step(films):
    model = model_of("aae-rs", films, noise=0.3, batch_size=10**6)
    (batch,) = model.batches
    first = model.noise(batch)
    model.train_epoch(1)
    assert (float(first.mean()), float(first.std())) == pytest.approx((0, 0.3), abs=0.01)
    assert abs(float((first * model.noise(batch)).mean())) < 0.005


def test_leaving_out_is_encoding_the_vector_without_that_entry(films):
    model = model_of("aae-rs", films, residuals=False, profile_units=0)
    train = model.data.train
    ratings = torch.zeros(train.n_users, train.n_items)
    ratings[train.user, train.item] = train.rating / 5
    step = model.epoch_batches()[0]
    batch = step.batch.reviews
    (f,), (g,) = model.encode_batch(step)
    for code, encoder, vectors, own in (
        (f, model.predictor.user_encoder, ratings[batch.user], batch.item),
        (g, model.predictor.item_encoder, ratings.T[batch.item], batch.user),
    ):
        vectors[torch.arange(len(own)), own] = 0
        expected = (vectors @ encoder.table.weight + encoder.bias).sigmoid()
        assert torch.allclose(code, expected, atol=1e-6)


def test_reviews_without_words_are_left_out_of_the_text_losses(tmp_path):
    rows = reviews("films", 1500).to_pandas()
    rows["text"] = rows.text.where(rows.index % 2 == 0)
    model = model_of("aae-rs", raytrain.prepare(rows, tmp_path / "data"), "paper")
    step = model.epoch_batches()[0]
    (f,), (g,) = model.encode_batch(step)
    h = model.review_autoencoder(step.batch.words)
    gaps = (h - f * g).detach()[step.batch.reviews.length > 0]
    expected = float(gaps.square().sum() / 2)
    assert numbers(model.training_step(step))["pull"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_ratings_alone_are_enough(tmp_path):
    data = raytrain.prepare(reviews("films").select(["user", "item", "rating"]), tmp_path / "data")
    found = raytrain.evaluate(raytrain.train("aae-rs", data, tmp_path / "run"), ranking_users=0)
    assert found.overall.baselines["biases"].difference.verdict == "better"


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_a_sample_moves_its_own_decoder_rows_as_a_whole_step_would_and_no_others(films, optimizer):
    # Adam and SparseAdam add epsilon at different points, which shows only in tiny gradients.
    settings = {"optimizer": optimizer, "lambda2": 0.1, "lambda3": 30.0}
    sparse = model_of("aae-rs", films, side_rows=20, **settings)
    whole = model_of("aae-rs", films, side_rows=None, **settings)
    start = {name: value.clone() for name, value in sparse.state_dict().items()}
    step = sparse.epoch_batches()[0]
    by_user = step.sample.reviews.by_user
    by_item = step.sample.reviews.by_item
    sparse.training_step(step)
    whole.training_step(replace(step, by_user=DecoderRows(by_user), by_item=DecoderRows(by_item)))
    for name, owner in (("item_decoder.weight", by_user), ("user_decoder.weight", by_item)):
        reached = owner.counts > 0
        assert 0 < reached.sum() < len(reached) / 2
        expected = torch.where(reached[:, None], whole.state_dict()[name], start[name])
        assert not torch.allclose(start[name], expected, atol=1e-4)
        assert torch.allclose(sparse.state_dict()[name], expected, atol=1e-6)
