import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raytrain.distributed.group import ProcessGroup
from raytrain.errors import RaytrainError
from raytrain.models.common.factors import Factors
from raytrain.ops.linalg import pack, packed_outer, unpack
from raytrain.ops.sparse import Lookup, SparseMatrix, SparsityPattern

sizes = st.integers(0, 9)
quick = settings(derandomize=True, max_examples=40, deadline=None)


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
    rows, columns = mask.nonzero().T
    matrix = SparseMatrix.from_coo(rows, columns, mask.shape, full[mask])
    left = normal(height, rank)
    right = normal(width, rank)
    assert_same(matrix @ right, full @ right, [right])
    assert_same(matrix.T @ left, full.T @ left, [left])
    assert_same(matrix.sddmm(left, right), (left @ right.T)[mask], [left, right])
    assert_same(matrix.rows(height // 2, height) @ right, full[height // 2 :] @ right, [right])
    assert_same(Lookup(columns, width).gather(right), right[columns], [right])


def test_more_entries_than_an_offset_can_count_are_refused():
    columns = torch.zeros(1, dtype=torch.int32).expand(2**31)
    with pytest.raises(RaytrainError, match=r"more `?workers"):
        SparsityPattern(torch.tensor([0, 2**31]), columns, 1)


SAMPLED_PRODUCT = """
import sys, warnings
import torch

filters = list(warnings.filters)
from raytrain.ops.sparse import SparseMatrix

assert warnings.filters == filters, "the import installed a filter"
if sys.argv[1] == "torch":
    torch.eye(2).to_sparse_csr()
diagonal = SparseMatrix.from_coo(torch.arange(2), torch.arange(2), (2, 2))
print(diagonal.sddmm(torch.eye(2), torch.eye(2)).tolist())
assert warnings.filters == filters, "the product left a filter"
"""


@pytest.mark.slow
@pytest.mark.parametrize("first_user", ["raytrain", "torch"])
def test_our_csr_tensors_cause_no_warning_and_need_no_lasting_filter(first_user):
    """torch warns once in a process, so each case has its own. The second shows that it would."""
    line = [sys.executable, "-W", "always", "-c", SAMPLED_PRODUCT, first_user]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "[1.0, 1.0]\n"), done.stderr
    if first_user == "torch":
        assert "Sparse CSR tensor support is in beta" in done.stderr
    else:
        assert done.stderr == ""


def test_a_row_of_millions_keeps_its_precision():
    index = torch.cat([torch.tensor([0, 3]), torch.full((3_000_000,), 2)])
    sums = Lookup(index, 5).sum(torch.full((len(index),), 0.9))
    assert sums.tolist() == pytest.approx([0.9, 0, 2_700_000, 0.9, 0], rel=1e-4)


@quick
@given(st.integers(2, 7), st.booleans(), st.booleans())
def test_factors_solve_their_normal_equations(width, held, bayesian):
    torch.manual_seed(0)
    design = torch.randn(4, 12, width, dtype=torch.float64)
    outputs = torch.randn(4, 12, dtype=torch.float64)
    penalties = torch.full((width,), 2.0, dtype=torch.float64)
    factors = Factors("user", penalties, (0,) * held, bayesian=bayesian)
    factors.set_rows(torch.zeros(4, width, dtype=torch.float64))
    rhs = (design * outputs[:, :, None]).sum(1)
    factors.solve(0, pack(design.mT @ design), rhs, ProcessGroup())

    free = design[:, :, held:]
    rest = outputs - design[:, :, 0] * held
    covariance = torch.linalg.inv(free.mT @ free + 2 * torch.eye(width - held))
    expected = (covariance @ free.mT @ rest[:, :, None])[:, :, 0]
    assert torch.allclose(factors.mean[:, held:], expected, atol=1e-4)
    uncertainty = unpack(factors.second - packed_outer(factors.mean), width)[:, held:, held:]
    assert torch.allclose(uncertainty, covariance * bayesian, atol=1e-4)
