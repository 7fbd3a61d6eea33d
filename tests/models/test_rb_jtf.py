from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import tensorly
import torch
from tensorly.decomposition import parafac
from torch.nn.functional import normalize

import raytrain
from raytrain.distributed.group import ProcessGroup
from raytrain.models.common.factors import Factors
from raytrain.models.rb_jtf import conjugate
from raytrain.models.rb_jtf.joint import AspectFactors, JointFactorisation
from raytrain.models.rb_jtf.tensors import Observations
from raytrain.ops.tensor import TensorPattern
from tests.support import model_of, reviews, rows_of


def dense(sparse):
    """A SparseTensor in full: (users, items, layers)."""
    pattern = sparse.pattern
    fibre = torch.repeat_interleave(sparse.values.pattern.row_lengths)
    user = sparse.values.pattern.columns
    item = pattern.item.index[fibre]
    layer = pattern.layer.index[fibre]
    tensor = torch.zeros(pattern.shape, dtype=torch.float64)
    tensor[user, item, layer] = sparse.values.values.double()
    return tensor


def cp_product(users, items, aspects):
    return torch.einsum("ur,ir,kr->uik", users, items, aspects)


def dense_objective(model, name, users, items, aspects):
    """The formula in docs/models.md, on whole tensors."""
    catalogue = model.data.train.catalogue
    observed = model.factorisations[name].observed
    weights = dense(observed.quadratic)
    if name == "concern":
        weights = weights[:, :, catalogue.aspect_domain]
    values = torch.where(weights > 0, dense(observed.linear) / weights, 0)
    error = (weights * (values - cp_product(users, items, aspects)).square()).sum()
    auxiliary, target = ((catalogue.aspect_domain == domain).nonzero()[:, 0] for domain in (1, 0))
    distances = (aspects[auxiliary, None] - aspects[target]).square().sum(2)
    pull = (catalogue.aspect_similarity[auxiliary][:, target] * distances).sum()
    squares = sum(part.square().sum() for part in (users, items, aspects))
    return error + model.config.pull * pull + model.config.penalty * squares


def point_of(joint):
    return [part.double() for part in conjugate.current_point(joint)]


def seeded(seed):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("name", ["rating", "concern"])
def test_the_gradient_and_the_line_agree_with_autograd_on_the_dense_objective(both, name):
    model = model_of("rb-jtf", both, "paper", rank=3, concern_rank=2, domain_weight=0.6)
    model.train_epoch(1)
    joint = model.factorisations[name]
    point = [part.requires_grad_() for part in point_of(joint)]
    expected = torch.autograd.grad(dense_objective(model, name, *point), point)
    for ours, theirs in zip(conjugate.gradient(joint), expected, strict=True):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    direction = [0.2 * torch.randn(part.shape, generator=seeded(0)) for part in point]
    line = np.polynomial.Polynomial(conjugate.objective_along(joint, direction))
    for t in (-2, -1, -0.3, 0, 0.5, 1, 2.5):
        moved = [part.detach() + t * step for part, step in zip(point, direction, strict=True)]
        assert line(t) == pytest.approx(float(dense_objective(model, name, *moved)), rel=1e-4)


@pytest.mark.parametrize("solver", ["block", "cg"])
def test_the_reported_objective_is_the_dense_one_and_never_rises(both, solver, monkeypatch):
    monkeypatch.setattr("raytrain.ops.tensor.ITEM_BLOCK", 17)
    monkeypatch.setattr("raytrain.ops.tensor._FIBRE_TABLE", 1)
    settings = {"solver": solver, "rank": 4, "concern_rank": 3, "domain_weight": 0.6}
    model = model_of("rb-jtf", both, "paper", **settings)
    history = [model.train_epoch(epoch) for epoch in range(1, 16)]
    for name, joint in model.factorisations.items():
        objectives = [losses[f"{name}_objective"] for losses in history]
        assert all(later <= earlier * (1 + 1e-6) for earlier, later in pairwise(objectives))
        assert objectives[-1] < 0.97 * objectives[0]
        expected = float(dense_objective(model, name, *point_of(joint)))
        assert objectives[-1] == pytest.approx(expected, rel=1e-4)


def joint_on(tensor, mask, start, penalty):
    """A factorisation of the entries in `mask`, from the factors `start`. No row is blank."""
    user, item, layer = mask.nonzero().int().T
    pattern = TensorPattern(user, item, layer, tensor.shape)
    observed = Observations.from_entries(pattern, tensor[mask], torch.ones_like(tensor[mask]))
    users, items, aspects = (part.clone() for part in start)
    penalties = torch.full_like(aspects, penalty)
    joint = JointFactorisation(Factors("user", penalties[0]), Factors("item", penalties[0]))
    joint.users.set_rows(users)
    joint.items.set_rows(items)
    centre = torch.zeros_like(aspects)
    joint.setup(observed, AspectFactors(aspects, centre, penalties, None), ProcessGroup())
    return joint


def factors(seed, shape=(25, 20, 6), rank=3):
    random = seeded(seed)
    return [torch.randn(size, rank, generator=random, dtype=torch.float64) for size in shape]


def test_planted_factors_are_recovered_from_half_the_entries():
    planted = factors(0)
    tensor = cp_product(*planted)
    mask = torch.rand(tensor.shape, generator=seeded(1)) < 0.5
    joint = joint_on(tensor, mask, factors(2), 0.01)
    for _ in range(80):
        joint.sweep()
    for truth, found in zip(planted, point_of(joint), strict=True):
        cosines = normalize(truth, dim=0).T @ normalize(found, dim=0)
        assert cosines.abs().max(1).values.min() > 0.999


@pytest.mark.parametrize(("share", "sweeps", "theirs"), [(1.0, 5, 5), (0.7, 100, 400)])
def test_tensorly_finds_the_same_tensor(share, sweeps, theirs):
    """With every entry known the two take the same steps. With a mask they reach one optimum."""
    random = seeded(3)
    tensor = cp_product(*factors(0))
    tensor += 0.3 * torch.randn(tensor.shape, generator=random)
    mask = torch.rand(tensor.shape, generator=random) < share
    start = [a + b for a, b in zip(factors(0), factors(4), strict=True)]
    joint = joint_on(tensor, mask, start, 1e-9)
    for _ in range(sweeps):
        joint.sweep()
    init = tensorly.cp_tensor.CPTensor((None, [part.numpy().copy() for part in start]))
    expected = parafac((tensor * mask).numpy(), 3, theirs, init, mask=mask.double().numpy(), tol=0)
    ours = cp_product(*point_of(joint))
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
    out = tmp_path_factory.mktemp("mentions") / "data"
    return raytrain.prepare(table, out, split="column:part").path


def test_the_tensors_hold_the_documented_values(mentions):
    settings = {"mitigation": 1, "reliability": 0.5, "sentiment_weight": 0.25}
    model = model_of("rb-jtf", mentions, "paper", **settings)
    ann = model.data.train.user_ids.to_pylist().index("ann")
    item_ids = pd.read_parquet(f"{mentions}/items.parquet").item
    aspect_names = pd.read_parquet(f"{mentions}/lexicon/aspects.parquet").name
    items = pd.Index(item_ids).get_indexer(["a", "b", "c"])
    aspects = pd.Index(aspect_names).get_indexer(["screen", "price"])

    def anns(tensor):
        return dense(tensor)[ann][items][:, aspects].numpy()

    assert anns(model.concern.observed.linear).tolist() == [[2, 1], [1, 0], [0, 0]]
    weights = anns(model.rating.observed.quadratic)
    assert weights.tolist() == [[1, 1], [1, 0], [0.25, 0]]  # For c, her favourite is estimated.
    weighted = anns(model.rating.observed.linear)
    stars = 3 + weighted[weights > 0] / weights[weights > 0] * float(model.std)
    assert stars == pytest.approx([4.5, 3.5, 2, 5 + 0.5 / 4], abs=1e-5)


def test_the_pull_draws_similar_aspects_together(both):
    names = pd.read_parquet(f"{both}/lexicon/aspects.parquet").name

    def gap(pull):
        model = model_of("rb-jtf", both, "paper", solver="block", pull=pull)
        for epoch in range(1, 6):
            model.train_epoch(epoch)
        first, second = model.rating.aspects.mean[np.flatnonzero(names == "plot")]
        return (first - second).norm() / first.norm()

    assert gap(1e4) < 0.1 * gap(0)


def test_explanations_and_cp_tensors_add_up_to_the_prediction(both, trained):
    model = raytrain.load(trained("rb-jtf", both))
    user, item = rows_of(both, "test").loc[0, ["user", "item"]]
    explanation = model.explain(user, item)
    predicted = model.predict(pd.DataFrame({"user": [user], "item": [item]})).prediction[0]
    assert explanation.prediction == pytest.approx(predicted)
    total = sum(part.share * part.rating for part in explanation.parts)
    assert np.clip(total, 1, 5) == pytest.approx(explanation.prediction)

    tensors = model.cp_tensors()
    items = model.items.to_pandas().query("domain == 0").item.tolist()
    pair = (model.users.to_pylist().index(user), items.index(item))
    rating = tensorly.cp_to_tensor(tensors["rating"]["target"])[pair]
    concern = tensorly.cp_to_tensor(tensors["concern"]["target"])[pair]
    by_hand = 0.5 * rating[-1] + 0.5 * np.average(rating[:-1], weights=concern.clip(0.01))
    assert by_hand == pytest.approx(explanation.total, abs=1e-4)


def test_planted_concerns_carry_over_to_cold_users(both, trained):
    """Whoever keeps writing about the plots of books should care about the plots of films."""
    model = raytrain.load(trained("rb-jtf", both))
    books = reviews("books").to_pandas()
    pairs = rows_of(both, "test").drop_duplicates("user")
    written = books.text.str.count("plot").groupby(books.user).mean()[pairs.user]
    expected = [
        next(part.concern for part in model.explain(user, item).parts if part.aspect == "plot")
        for user, item in zip(pairs.user, pairs.item, strict=True)
    ]
    assert np.corrcoef(written, expected)[0, 1] > 0.6


def test_one_domain_is_enough(films, trained):
    found = raytrain.evaluate(trained("rb-jtf", films), ranking_users=0)
    assert found.overall.baselines["biases"].difference.verdict == "better"
