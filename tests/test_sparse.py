import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raytrain.errors import RaytrainError
from raytrain.models.common.factors import Factors
from raytrain.ops.linalg import outer, pack, unpack
from raytrain.ops.sparse import Lookup, Pattern, Sparse

sizes, quick = st.integers(0, 9), settings(derandomize=True, max_examples=40, deadline=None)


def normal(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def assert_same(ours, theirs, inputs):
    assert torch.allclose(ours, theirs)
    weights = torch.randn_like(theirs)
    found, expected = (torch.autograd.grad(result, inputs, weights) for result in (ours, theirs))
    assert all(torch.allclose(a, b) for a, b in zip(found, expected, strict=True))


@quick
@given(sizes, sizes, st.integers(1, 5), st.floats(0, 1))
def test_products_and_their_gradients_are_the_dense_ones(height, width, rank, density):
    torch.manual_seed(0)
    mask = torch.rand(height, width) < density
    full = torch.randn(height, width, dtype=torch.float64) * mask
    matrix, left, right = (
        Sparse.of(*mask.nonzero().T, mask.shape, full[mask]),
        normal(height, rank),
        normal(width, rank),
    )
    assert_same(matrix @ right, full @ right, [right])
    assert_same(matrix.T @ left, full.T @ left, [left])
    assert_same(matrix.sample(left, right), (left @ right.T)[mask], [left, right])
    assert_same(matrix.rows(height // 2, height) @ right, full[height // 2 :] @ right, [right])
    assert_same(Lookup(mask.nonzero()[:, 1], width)(right), right[mask.nonzero()[:, 1]], [right])


def test_more_entries_than_an_offset_can_count_are_refused():
    with pytest.raises(RaytrainError, match="more --workers"):
        Pattern(torch.tensor([0, 2**31]), torch.zeros(1, dtype=torch.int32).expand(2**31), 1)


def test_a_row_of_millions_keeps_its_precision():
    index = torch.cat([torch.tensor([0, 3]), torch.full((3_000_000,), 2)])
    sums = Lookup(index, 5).sum(torch.full((len(index),), 0.9))
    assert sums.tolist() == pytest.approx([0.9, 0, 2_700_000, 0.9, 0], rel=1e-4)


@quick
@given(st.integers(2, 7), st.booleans(), st.booleans())
def test_factors_solve_their_normal_equations(width, held, bayesian):
    torch.manual_seed(0)
    design, outputs = (
        torch.randn(4, 12, width, dtype=torch.float64),
        torch.randn(4, 12, dtype=torch.float64),
    )
    factors = Factors.starting(
        torch.zeros(4, width).double(), torch.full((width,), 2.0), (0,) * held, bayesian=bayesian
    )
    factors.solve(0, pack(design.mT @ design), (design * outputs[:, :, None]).sum(1))
    free, rest = design[:, :, held:], outputs - design[:, :, 0] * held
    covariance = torch.linalg.inv(free.mT @ free + 2 * torch.eye(width - held))
    assert torch.allclose(
        factors.mean[:, held:], (covariance @ free.mT @ rest[:, :, None])[:, :, 0], atol=1e-4
    )
    uncertainty = unpack(factors.second - outer(factors.mean), width)[:, held:, held:]
    assert torch.allclose(uncertainty, covariance * bayesian, atol=1e-4)
