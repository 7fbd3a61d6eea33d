from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import tensorly
import torch
from tensorly.decomposition import parafac

import raytrain
from raytrain.distributed.group import ProcessGroup
from raytrain.models.common.factors import Factors
from raytrain.models.rb_jtf import conjugate
from raytrain.models.rb_jtf.joint import Aspects, Joint
from raytrain.models.rb_jtf.tensors import Observed
from raytrain.ops import tensor as cubes
from raytrain.ops.linalg import outer
from raytrain.ops.tensor import Cube
from tests.support import model_of, reviews, rows_of


def dense(term):
    cube, pattern = term.cube, term.values.pattern
    fibre = torch.repeat_interleave(pattern.offsets.diff())
    tensor = torch.zeros(tensor.shape, dtype=torch.float64)
    tensor[pattern.columns, tensor.item.index[fibre], tensor.layer.index[fibre]] = (
        term.values.stored.double()
    )
    return tensor


def dense_objective(model, name, users, items, aspects):
    """The formula in docs/models.md, on whole tensors."""
    config, catalogue, observed = model.config, model.shard.catalogue, model.joints[name].observed
    weights = dense(observed.quadratic)
    if name == "concern":
        weights = weights[:, :, catalogue.aspect_domain]
    values = torch.where(weights > 0, dense(observed.linear) / weights, 0)
    error = (
        weights * (values - torch.einsum("ur,ir,kr->uik", users, items, aspects)).square()
    ).sum()
    auxiliary, target = ((catalogue.aspect_domain == domain).nonzero()[:, 0] for domain in (1, 0))
    distances = (aspects[auxiliary, None] - aspects[target]).square().sum(2)
    pull = (catalogue.aspect_similarity[auxiliary][:, target] * distances).sum()
    return (
        error
        + config.pull * pull
        + config.penalty * sum(part.square().sum() for part in (users, items, aspects))
    )


def point_of(joint):
    return [
        part.double().requires_grad_()
        for part in (joint.users.mean, joint.items.mean, joint.aspects.mean)
    ]


@pytest.mark.parametrize("name", ["rating", "concern"])
def test_the_gradient_and_the_line_agree_with_autograd_on_the_dense_objective(both, name):
    model = model_of("rb-jtf", both, "paper", rank=3, concern_rank=2, domain_weight=0.6)
    model.epoch(1)
    joint = model.joints[name]
    point = point_of(joint)
    expected, found = (
        torch.autograd.grad(dense_objective(model, name, *point), point),
        conjugate.gradient(joint),
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    direction = [
        0.2 * torch.randn(part.shape, generator=torch.Generator().manual_seed(0)) for part in point
    ]
    line = np.polynomial.Polynomial(conjugate.along(joint, direction))
    for t in (-2, -1, -0.3, 0, 0.5, 1, 2.5):
        moved = [part.detach() + t * step for part, step in zip(point, direction, strict=True)]
        assert line(t) == pytest.approx(float(dense_objective(model, name, *moved)), rel=1e-4)


@pytest.mark.parametrize("solver", ["block", "cg"])
def test_the_reported_objective_is_the_dense_one_and_never_rises(both, solver, monkeypatch):
    monkeypatch.setattr(cubes, "ITEM_BLOCK", 17)
    monkeypatch.setattr(cubes, "_TABLE", 1)
    model = model_of(
        "rb-jtf", both, "paper", solver=solver, rank=4, concern_rank=3, domain_weight=0.6
    )
    history = [model.epoch(number) for number in range(1, 16)]
    for name, joint in model.joints.items():
        objectives = [epoch[f"{name}_objective"] for epoch in history]
        assert all(later <= earlier * (1 + 1e-6) for earlier, later in pairwise(objectives))
        assert objectives[-1] < 0.97 * objectives[0]
        assert objectives[-1] == pytest.approx(
            float(dense_objective(model, name, *point_of(joint)).detach()), rel=1e-4
        )


def joint_on(tensor, mask, start, penalty):
    user, item, layer = mask.nonzero().int().T
    observed = Observed.of(
        Cube(user, item, layer, tensor.shape),
        tensor[mask],
        torch.ones(len(user), dtype=tensor.dtype),
    )
    penalties = torch.full((start[0].shape[1],), penalty)
    users, items = (
        Factors.starting(part.clone(), penalties, (), bayesian=False) for part in start[:2]
    )
    users.mean[-1], items.mean[-1] = start[0][-1], start[1][-1]  # These rows are real, not blank.
    items = replace(items, second=outer(items.mean))
    return Joint(
        observed,
        users,
        items,
        Aspects(start[2], 0 * start[2], penalty + 0 * start[2], None),
        ProcessGroup(),
    )


def factors(seed, shape=(25, 20, 6), rank=3):
    random = torch.Generator().manual_seed(seed)
    return [torch.randn(size, rank, generator=random, dtype=torch.float64) for size in shape]


def test_planted_factors_are_recovered_from_half_the_entries():
    planted = factors(0)
    tensor = torch.einsum("ur,ir,kr->uik", *planted)
    joint = joint_on(
        tensor,
        torch.rand(tensor.shape, generator=torch.Generator().manual_seed(1)) < 0.5,
        factors(2),
        0.01,
    )
    for _ in range(80):
        joint.sweep()
    for truth, found in zip(
        planted, (joint.users.mean, joint.items.mean, joint.aspects.mean), strict=True
    ):
        cosines = torch.nn.functional.normalize(truth, dim=0).T @ torch.nn.functional.normalize(
            found, dim=0
        )
        assert cosines.abs().max(1).values.min() > 0.999


@pytest.mark.parametrize(("share", "sweeps", "theirs"), [(1.0, 5, 5), (0.7, 100, 400)])
def test_tensorly_finds_the_same_tensor(share, sweeps, theirs):
    """With every entry known the two take the same steps. With a mask they reach the same optimum."""
    random = torch.Generator().manual_seed(3)
    tensor = torch.einsum("ur,ir,kr->uik", *factors(0))
    tensor += 0.3 * torch.randn(tensor.shape, generator=random)
    mask, start = (
        torch.rand(tensor.shape, generator=random) < share,
        [a + b for a, b in zip(factors(0), factors(4), strict=True)],
    )
    joint = joint_on(tensor, mask, start, 1e-9)
    for _ in range(sweeps):
        joint.sweep()
    init = tensorly.cp_tensor.CPTensor((None, [part.numpy().copy() for part in start]))
    expected = parafac((tensor * mask).numpy(), 3, theirs, init, mask=mask.double().numpy(), tol=0)
    ours = torch.einsum("ur,ir,kr->uik", joint.users.mean, joint.items.mean, joint.aspects.mean)
    assert np.abs(ours.numpy() - tensorly.cp_to_tensor(expected)).max() < 5e-3


@pytest.fixture(scope="module")
def mentions(tmp_path_factory):
    def said(*pairs):
        return [{"aspect": aspect, "sentiment": sentiment} for aspect, sentiment in pairs]

    rows = [
        ("ann", "a", 4, said(("screen", 1), ("screen", 1), ("screen", 1), ("price", -1)), "train"),
        ("ann", "b", 2, said(("screen", -1)), "train"),
        ("ann", "c", 5, [], "train"),
        ("bob", "a", 1, said(("price", -1)), "train"),
        ("bob", "b", 3, [], "valid"),
    ]
    table = pd.DataFrame(rows, columns=["user", "item", "rating", "aspects", "part"])
    return raytrain.prepare(
        table, tmp_path_factory.mktemp("mentions") / "data", split="column:part"
    )


def test_the_tensors_hold_the_documented_values(mentions):
    model = model_of(
        "rb-jtf", mentions, "paper", mitigation=1, reliability=0.5, sentiment_weight=0.25
    )
    ann = model.shard.user_ids.to_pylist().index("ann")
    items = pd.Index(pd.read_parquet(f"{mentions.path}/items.parquet").item).get_indexer(
        ["a", "b", "c"]
    )
    aspects = pd.Index(
        pd.read_parquet(f"{mentions.path}/lexicon/aspects.parquet").name
    ).get_indexer(["screen", "price"])
    rating, concern = (model.joints[name].observed for name in ("rating", "concern"))
    weights, weighted, degrees = (
        dense(t)[ann][items][:, aspects].numpy()
        for t in (rating.quadratic, rating.linear, concern.linear)
    )
    assert degrees.tolist() == [[2, 1], [1, 0], [0, 0]]
    assert weights.tolist() == [
        [1, 1],
        [1, 0],
        [0.25, 0],
    ]  # Her favourite aspect is estimated for c.
    stars = 3 + weighted[weights > 0] / weights[weights > 0] * float(model.spread)
    assert stars == pytest.approx([4.5, 3.5, 2, 5 + 0.5 / 4], abs=1e-5)


def test_the_pull_draws_similar_aspects_together(both):
    names = pd.read_parquet(f"{both}/lexicon/aspects.parquet").name

    def gap(pull):
        model = model_of("rb-jtf", both, "paper", solver="block", pull=pull)
        for number in range(5):
            model.epoch(number)
        first, second = model.joints["rating"].aspects.mean[np.flatnonzero(names == "plot")]
        return (first - second).norm() / first.norm()

    assert gap(1e4) < 0.1 * gap(0)


def test_explanations_and_cp_tensors_add_up_to_the_prediction(both, trained):
    model = raytrain.load(trained("rb-jtf", both))
    user, item = rows_of(both, "test").loc[0, ["user", "item"]]
    explanation, tensors = model.explain(user, item), model.cp_tensors()
    assert explanation.prediction == pytest.approx(
        model.predict(pd.DataFrame({"user": [user], "item": [item]})).prediction[0]
    )
    assert np.clip(
        sum(part.share * part.rating for part in explanation.parts), 1, 5
    ) == pytest.approx(explanation.prediction)
    items = model.items.to_pandas().query("domain == 0").item.tolist()
    rating, concern = (
        tensorly.cp_to_tensor(tensors[name]["target"])[
            model.users.to_pylist().index(user), items.index(item)
        ]
        for name in ("rating", "concern")
    )
    by_hand = 0.5 * rating[-1] + 0.5 * np.average(rating[:-1], weights=concern.clip(0.01))
    assert by_hand == pytest.approx(explanation.total, abs=1e-4)


def test_planted_concerns_carry_over_to_cold_users(both, trained):
    """Whoever keeps writing about the plots of books should be expected to care about the plots of films."""
    model, books = raytrain.load(trained("rb-jtf", both)), reviews("books").to_pandas()
    pairs = rows_of(both, "test").drop_duplicates("user")
    written = books.text.str.count("plot").groupby(books.user).mean()[pairs.user]
    expected = [
        next(p.concern for p in model.explain(u, i).parts if p.aspect == "plot")
        for u, i in zip(pairs.user, pairs.item, strict=True)
    ]
    assert np.corrcoef(written, expected)[0, 1] > 0.6


def test_one_domain_is_enough(films, trained):
    found = raytrain.evaluate(trained("rb-jtf", films), ranking_users=0)
    assert found.overall.baselines["biases"].difference.verdict == "better"
